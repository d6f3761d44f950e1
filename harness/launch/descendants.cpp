#include "harness/launch/descendants.h"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "harness/launch/channel.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// torch's takes 2 seconds to notice that it is alone.
constexpr Seconds kCleanerGrace{5};
/// For a process that no signal ends, as one in a driver that hangs.
constexpr Seconds kKillLimit{30};

std::string read_proc(pid_t pid, const char* name) {
  std::string text;
  std::getline(std::ifstream(fmt::format("/proc/{}/{}", pid, name)), text, '\xff');
  return text;
}

std::vector<pid_t> list_processes() {
  std::vector<pid_t> processes;
  std::error_code error;
  for (fs::directory_iterator entry("/proc", error), end; entry != end; entry.increment(error)) {
    const std::optional<pid_t> pid = parse_number<pid_t>(entry->path().filename().string());
    if (pid) processes.push_back(*pid);
  }
  return processes;
}

struct Status {
  char state = 'X';
  pid_t parent = 0;
  pid_t group = 0;
};

Status status_of(pid_t pid) {
  const std::string line = read_proc(pid, "stat");
  Status status;
  // The fields follow the program's name, which may hold anything.
  if (const std::size_t end = line.rfind(')'); end != std::string::npos) {
    std::istringstream(line.substr(end + 1)) >> status.state >> status.parent >> status.group;
  }
  return status;
}

/// Python and torch each start a process that removes their shared memory once its users are gone,
/// and then exits. So does a rankcheck that this one has started, for its temporary folder.
bool is_cleaner(pid_t pid) {
  const std::string name = read_proc(pid, "comm");  // Cut to 15 bytes.
  return name == "torch_shm_manag\n" || name == "scratch-cleaner\n" ||
         read_proc(pid, "cmdline").find("resource_tracker import main") != std::string::npos;
}

bool has_children() {
  siginfo_t info = {};
  return ::waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/// A batch that torch is just putting into shared memory has a name for a moment, and no cleaner.
std::set<fs::path> find_named_batches(pid_t pid) {
  const std::string prefix = fmt::format("/dev/shm/torch_{}_", pid);
  std::set<fs::path> batches;
  std::error_code gone;
  for (fs::directory_iterator entry(fmt::format("/proc/{}/fd", pid), gone), end; entry != end;
       entry.increment(gone)) {
    const fs::path target = fs::read_symlink(*entry, gone);
    if (target.native().starts_with(prefix)) batches.insert(target);
  }
  return batches;
}

/// With its group, this gets one that forks and exits faster than it can be found.
void kill_child(pid_t pid, bool with_group) {
  ::kill(pid, SIGSTOP);
  const std::set<fs::path> batches = find_named_batches(pid);
  const pid_t group = with_group ? status_of(pid).group : 0;
  if (group > 1 && group != ::getpgrp()) ::kill(-group, SIGKILL);
  ::kill(pid, SIGKILL);
  for (const fs::path& batch : batches) ::unlink(batch.c_str());
}

}  // namespace

void adopt_orphans() { ::prctl(PR_SET_CHILD_SUBREAPER, 1); }

std::set<pid_t> find_children() {
  std::set<pid_t> children;
  if (!has_children()) return children;
  const pid_t self = ::getpid();
  for (const pid_t pid : list_processes()) {
    if (status_of(pid).parent == self) children.insert(pid);
  }
  return children;
}

std::map<pid_t, std::vector<pid_t>> find_followers() {
  std::map<pid_t, std::vector<pid_t>> followers;
  for (const pid_t pid : list_processes()) {
    const pid_t leader = ::getpgid(pid);
    if (leader > 0 && leader != pid) followers[leader].push_back(pid);
  }
  return followers;
}

// The children of each one that dies become ours, so this reaches all. Only a child is signalled,
// as its id cannot pass to another process before it is reaped.
void kill_descendants(const std::set<pid_t>& spared) {
  const Clock::time_point start = Clock::now();
  for (Seconds spent{0}; spent < kKillLimit; spent = Clock::now() - start) {
    std::set<pid_t> children = find_children();
    std::erase_if(children, [&](pid_t pid) { return spared.contains(pid); });
    if (children.empty()) return;
    const bool is_late = spent > kCleanerGrace;
    for (const pid_t pid : children) {
      if (!is_late && is_cleaner(pid)) {
        ::kill(pid, SIGCONT);  // It may have been frozen with its group.
      } else {
        kill_child(pid, /*with_group=*/is_late);
      }
    }
    std::this_thread::sleep_for(std::max(Seconds(0.001), std::min(spent / 4, Seconds(0.1))));
    for (const pid_t pid : children) ::waitpid(pid, nullptr, WNOHANG);
  }
}

void kill_group(pid_t leader) {
  ::kill(-leader, SIGSTOP);  // Then none forks, and none is reaped so that its id passes on.
  for (const pid_t pid : list_processes()) {
    if (::getpgid(pid) == leader && !is_cleaner(pid)) kill_child(pid, /*with_group=*/false);
  }
  ::kill(-leader, SIGCONT);
}

bool is_alive(pid_t pid) {
  const char state = status_of(pid).state;
  return state != 'X' && state != 'Z';
}

Descriptor exit_notice(pid_t pid) {
  return Descriptor(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
}

}  // namespace rankcheck
