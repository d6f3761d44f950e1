#include "harness/launch/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <system_error>

#include "harness/launch/descendants.h"
#include "harness/support/interrupt.h"
#include "harness/support/large_files.h"
#include "harness/support/scratch.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

constexpr int kSubreaperPeriodMs = 20;
/// Time for a run to stop its ranks, or a build its compilers.
constexpr Seconds kStopGrace{5};
constexpr std::chrono::milliseconds kLongestPause{50};
constexpr int kCannotStartStatus = 127;
/// Both the request and its answer. No wait status is negative.
constexpr int kKillOrphans = -1;

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> entries_of(const Variables& environment) {
  std::vector<std::string> entries;
  entries.reserve(environment.size());
  for (const auto& [name, value] : environment) entries.push_back(name + "=" + value);
  return entries;
}

/// In the subreaper. Returns the program's id, or else errno negated.
pid_t spawn(Process process, const std::vector<int>& streams) {
  if (!process.folder.empty()) {
    if (::chdir(process.folder.c_str()) != 0) return -errno;
    process.environment["PWD"] = process.folder;
  }
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (int target = 0; target < std::ssize(streams); ++target) {
    if (streams[target] >= 0) ::posix_spawn_file_actions_adddup2(&actions, streams[target], target);
  }
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);  // Its `kill 0` spares this one.

  std::vector<std::string> entries = entries_of(process.environment);
  pid_t pid = 0;
  const int error = ::posix_spawnp(&pid, process.argv.at(0).c_str(), &actions, &attributes,
                                   c_strings(process.argv).data(), c_strings(entries).data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  return error == 0 ? pid : -error;
}

Descriptor open_log(const fs::path& log) { return open_file(log, O_WRONLY | O_CREAT | O_APPEND); }

void tell(const Descriptor& socket, int number) {
  ::send(socket.get(), &number, sizeof number, MSG_NOSIGNAL);
}

/// Tells `socket` the program's wait status, and returns when `socket` closes.
void reap(const Descriptor& socket, pid_t program, const std::optional<fs::path>& log) {
  const Descriptor exited = exit_notice(program);
  std::array<pollfd, 2> events = {{{.fd = socket.get(), .events = POLLIN, .revents = 0},
                                   {.fd = exited.get(), .events = POLLIN, .revents = 0}}};
  while (true) {
    if (::poll(events.data(), events.size(), kSubreaperPeriodMs) > 0 && events[0].revents != 0) {
      if (int request = 0; ::recv(socket.get(), &request, sizeof request, 0) <= 0) return;
      kill_descendants({program});
      tell(socket, kKillOrphans);
    }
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

/// The wait status, unless `give_up` holds first.
std::optional<int> await_exit(ProcessTree& tree, const auto& give_up) {
  while (true) {
    const std::optional<int> status = tree.take_status();
    if (status || give_up()) return status;
    wait_for_input(std::array{tree.descriptor()}, kLongestPause);
  }
}

/// Throws CannotStart.
ProcessEnd start_and_await(const Process& process, std::optional<Seconds> limit,
                           const std::vector<int>& streams) {
  throw_if_interrupted();
  ProcessTree tree(process, streams, std::nullopt);
  const auto deadline = limit ? after(*limit) : Clock::time_point::max();
  const std::optional<int> status =
      await_exit(tree, [&] { return interruption() != 0 || Clock::now() > deadline; });
  if (!status) {
    ::kill(-tree.program(), SIGTERM);
    await_exit(tree, [end = after(kStopGrace)] { return Clock::now() > end; });
  }
  tree.kill();

  throw_if_interrupted();
  if (!status) return {{}, fmt::format("was stopped after {:g} s", limit->count())};
  return {WIFEXITED(*status) ? std::optional(WEXITSTATUS(*status)) : std::nullopt,
          describe_status(*status)};
}

ProcessEnd run_to_end(const Process& process, std::optional<Seconds> limit, const Descriptor& input,
                      const Descriptor& output, const Descriptor& errors) try {
  return start_and_await(process, limit, {input.get(), output.get(), errors.get()});
} catch (const CannotStart& error) {
  const bool has_folder = process.folder.empty() || ::access(process.folder.c_str(), X_OK) == 0;
  const std::string culprit = has_folder ? process.argv.front() : process.folder.string();
  write_all(errors, fmt::format("{}: {}\n", culprit, error.reason), "the errors of " + culprit);
  return {kCannotStartStatus, describe_status(W_EXITCODE(kCannotStartStatus, 0))};
}

/// Unlike a pipe, it never makes its writer wait for its reader.
struct MemoryFile {
  Descriptor descriptor{::memfd_create("rankcheck", MFD_CLOEXEC)};
  fs::path path = fmt::format("/proc/self/fd/{}", descriptor.get());
};

}  // namespace

ProcessTree::ProcessTree(const Process& process, const std::vector<int>& streams,
                         const std::optional<fs::path>& log) {
  std::vector<int> kept = streams;
  // With the lease, the scratch folder goes only after the last process that could write to it.
  kept.push_back(scratch_lease());
  subreaper_.emplace("subreaper", kept, [&](const Descriptor& socket) {
    adopt_orphans();
    // Where memory runs out, the kernel is to kill one of these and not somebody else's process.
    std::ofstream("/proc/self/oom_score_adj") << 1000;
    const pid_t program = spawn(process, streams);
    for (const int stream : streams) ::close(stream);  // A channel is to close with the program.
    tell(socket, program);
    reap(socket, program, log);
    kill_descendants();
  });
  program_ = -ECHILD;
  while (::recv(descriptor(), &program_, sizeof program_, 0) < 0 && errno == EINTR) continue;
  if (program_ < 0) {
    throw CannotStart(process.argv.front(), std::generic_category().message(-program_));
  }
}

ProcessTree::ProcessTree(const Process& process, const fs::path& log, const Descriptor& channel)
    : ProcessTree(process,
                  {open_file("/dev/null", O_RDONLY).get(), open_log(log).get(), open_log(log).get(),
                   channel.get()},
                  log) {}

std::optional<int> ProcessTree::take_status() {
  if (early_status_) return std::exchange(early_status_, std::nullopt);
  int status = W_EXITCODE(0, SIGKILL);  // If the subreaper itself has been killed.
  if (!has_status_to_come_ || ::recv(descriptor(), &status, sizeof status, MSG_DONTWAIT) < 0) {
    return std::nullopt;
  }
  has_status_to_come_ = false;
  return status;
}

void ProcessTree::kill_orphans() {
  tell(subreaper_->socket(), kKillOrphans);
  for (int answer = 0; ::recv(descriptor(), &answer, sizeof answer, 0) > 0;) {
    if (answer == kKillOrphans) return;
    early_status_ = answer;
    has_status_to_come_ = false;
  }
}

void ProcessTree::kill() {
  has_status_to_come_ = false;
  subreaper_->dismiss();
}

ProcessEnd run_logged(const Process& process, const fs::path& log, std::optional<Seconds> limit) {
  return run_to_end(process, limit, open_file("/dev/null", O_RDONLY), open_log(log), open_log(log));
}

ProcessEnd capture(const Process& process, std::optional<Seconds> limit, std::string_view input) {
  const MemoryFile given;
  const MemoryFile output;
  const MemoryFile errors;
  write_all(given.descriptor, input, given.path);
  ProcessEnd end = run_to_end(process, limit, open_file(given.path, O_RDONLY), output.descriptor,
                              errors.descriptor);
  end.output = read_file(output.path);
  end.errors = read_file(errors.path);
  for (std::string* text : {&end.output, &end.errors}) {
    if (text->ends_with('\n')) text->pop_back();
  }
  return end;
}

std::string output_of(const Process& process) {
  const MemoryFile output;
  start_and_await(process, std::nullopt,
                  {open_file("/dev/null", O_RDONLY).get(), output.descriptor.get(), STDERR_FILENO});
  return read_file(output.path);
}

std::string describe_failure(std::string_view what, const ProcessEnd& end, const fs::path& log) {
  constexpr int kLogLines = 10;
  return fmt::format("{} {}\n{}", what, end.account, last_lines(log, kLogLines));
}

void become(Process process, const std::string& what) {
  std::vector<std::string> entries = entries_of(process.environment);
  ::execvpe(process.argv.at(0).c_str(), c_strings(process.argv).data(), c_strings(entries).data());
  throw_errno("cannot start " + what);
}

}  // namespace rankcheck
