#include "harness/launch/process_tree.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <system_error>

#include "harness/launch/channel.h"
#include "harness/launch/descendants.h"
#include "harness/support/large_files.h"
#include "harness/support/scratch.h"

namespace rankcheck {
namespace {

constexpr int kSubreaperPeriodMs = 20;

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// Returns -1 and sets errno if the program cannot start.
pid_t spawn(std::vector<std::string> argv, const Variables& environment, const Descriptor& log,
            const Descriptor& channel) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_adddup2(&actions, log.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, log.get(), STDERR_FILENO);
  if (channel.is_open()) {
    ::posix_spawn_file_actions_adddup2(&actions, channel.get(), Channel::kInherited);
  }
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETPGROUP);  // Its `kill 0` spares the subreaper.

  std::vector<std::string> entries;
  entries.reserve(environment.size());
  for (const auto& [name, value] : environment) entries.push_back(name + "=" + value);
  pid_t pid = 0;
  const int error = ::posix_spawnp(&pid, argv.at(0).c_str(), &actions, &attributes,
                                   c_strings(argv).data(), c_strings(entries).data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  errno = error;
  return error == 0 ? pid : -1;
}

void tell(const Descriptor& socket, int number) {
  ::send(socket.get(), &number, sizeof number, MSG_NOSIGNAL);
}

/// Tells `socket` the program's wait status, and returns when `socket` closes.
void reap(const Descriptor& socket, pid_t program, const std::optional<fs::path>& log) {
  const Descriptor exited = exit_notice(program);
  std::array<pollfd, 2> events = {{{.fd = socket.get(), .events = POLLIN, .revents = 0},
                                   {.fd = exited.get(), .events = POLLIN, .revents = 0}}};
  while (::poll(events.data(), events.size(), kSubreaperPeriodMs) <= 0 || events[0].revents == 0) {
    if (log) hollow_log(*log);
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      if (pid != program) continue;
      tell(socket, status);
      program = 0;
      events[1].fd = -1;
    }
  }
}

}  // namespace

Variables current_environment() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos)
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

ProcessTree::ProcessTree(const std::vector<std::string>& argv, const Variables& environment,
                         const fs::path& log, const Descriptor& channel) {
  const Descriptor output = open_file(log, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND);
  const auto start = [&] {
    const pid_t program = spawn(argv, environment, output, channel);
    if (program > 0 && channel.is_open()) ::close(channel.get());
    return program;
  };
  start_subreaper(argv.front(), start, {output.get(), channel.get()}, log);
}

ProcessTree::ProcessTree(const std::string& name, const std::function<pid_t()>& start,
                         const std::vector<int>& kept) {
  start_subreaper(name, start, kept, std::nullopt);
}

void ProcessTree::start_subreaper(const std::string& name, const std::function<pid_t()>& start,
                                  std::vector<int> kept, const std::optional<fs::path>& log) {
  // With the lease, the scratch folder goes only after the last process that could write to it.
  kept.push_back(scratch_lease());
  subreaper_.emplace("subreaper", kept, [&](const Descriptor& socket) {
    adopt_orphans();
    // Where memory runs out, the kernel is to kill one of these and not somebody else's process.
    std::ofstream("/proc/self/oom_score_adj") << 1000;
    const pid_t program = start();
    tell(socket, program < 0 ? -errno : program);
    reap(socket, program, log);
    kill_descendants();
  });
  int answer = -ECHILD;
  while (::recv(descriptor(), &answer, sizeof answer, 0) < 0 && errno == EINTR) continue;
  if (answer < 0) {
    throw CannotStart(
        fmt::format("cannot start {}: {}", name, std::generic_category().message(-answer)));
  }
  program_ = answer;
}

std::optional<int> ProcessTree::take_status() {
  int status = W_EXITCODE(0, SIGKILL);  // If the subreaper itself has been killed.
  if (!has_status_to_come_ || ::recv(descriptor(), &status, sizeof status, MSG_DONTWAIT) < 0) {
    return std::nullopt;
  }
  has_status_to_come_ = false;
  return status;
}

void ProcessTree::kill() {
  has_status_to_come_ = false;
  subreaper_->dismiss();
}

}  // namespace rankcheck
