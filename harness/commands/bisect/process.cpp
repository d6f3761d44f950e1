#include "harness/commands/bisect/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "harness/support/interrupt.h"
#include "harness/support/text.h"

namespace rankcheck::bisect {
namespace {

/// Time for a run to stop its ranks, or a build its compilers.
constexpr Seconds kExitGrace{5};
constexpr std::chrono::milliseconds kLongestPause{50};
constexpr int kCannotStart = 127;

struct Streams {
  const Descriptor& input;
  const Descriptor& output;
  const Descriptor& errors;
};

/// In the child. The command has one thread, so all of libc is safe here.
[[noreturn]] void become(Process process, const Streams& streams) {
  ::setsid();
  ::dup2(streams.input.get(), STDIN_FILENO);
  ::dup2(streams.output.get(), STDOUT_FILENO);
  ::dup2(streams.errors.get(), STDERR_FILENO);
  ::clearenv();
  for (const auto& [name, value] : process.environment) ::setenv(name.c_str(), value.c_str(), 1);
  ::setenv("PWD", process.folder.c_str(), 1);

  std::vector<char*> argv(process.argv.size() + 1, nullptr);
  std::ranges::transform(process.argv, argv.begin(), [](std::string& word) { return word.data(); });
  const bool entered = ::chdir(process.folder.c_str()) == 0;
  if (entered) ::execvp(argv.front(), argv.data());
  std::perror(entered ? argv.front() : process.folder.c_str());
  ::_exit(kCannotStart);
}

/// The wait status, unless `give_up` holds first.
std::optional<int> await_exit(ProcessTree& tree, const auto& give_up) {
  while (true) {
    const std::optional<int> status = tree.take_status();
    if (status || give_up()) return status;
    wait_for_input(std::array{tree.descriptor()}, kLongestPause);
  }
}

ProcessEnd run(const Process& process, const Streams& streams) {
  throw_if_interrupted();
  const auto start = [&] {
    const pid_t pid = ::fork();
    if (pid == 0) become(process, streams);
    return pid;
  };
  ProcessTree tree(process.argv.front(), start,
                   {streams.input.get(), streams.output.get(), streams.errors.get()});

  const auto deadline = process.limit ? after(*process.limit) : Clock::time_point::max();
  const std::optional<int> status =
      await_exit(tree, [&] { return interruption() != 0 || Clock::now() > deadline; });
  if (!status) {
    ::kill(-tree.program(), SIGTERM);
    await_exit(tree, [end = after(kExitGrace)] { return Clock::now() > end; });
  }
  tree.kill();

  throw_if_interrupted();
  if (!status) return {{}, fmt::format("was stopped after {:g} s", process.limit->count())};
  return {WIFEXITED(*status) ? std::optional(WEXITSTATUS(*status)) : std::nullopt,
          describe_status(*status)};
}

/// Unlike a pipe, it never makes its writer wait for its reader.
struct MemoryFile {
  Descriptor descriptor{::memfd_create("rankcheck", MFD_CLOEXEC)};
  fs::path path = fmt::format("/proc/self/fd/{}", descriptor.get());
};

}  // namespace

ProcessEnd run_logged(const Process& process, const fs::path& log) {
  const Descriptor file = open_file(log, O_WRONLY | O_CREAT | O_APPEND);
  return run(process, {open_file("/dev/null", O_RDONLY), file, file});
}

ProcessEnd capture(const Process& process, std::string_view input) {
  const MemoryFile given;
  const MemoryFile output;
  const MemoryFile errors;
  write_all(given.descriptor, input, given.path);
  ProcessEnd end =
      run(process, {open_file(given.path, O_RDONLY), output.descriptor, errors.descriptor});
  end.output = read_file(output.path);
  end.errors = read_file(errors.path);
  for (std::string* text : {&end.output, &end.errors}) {
    if (text->ends_with('\n')) text->pop_back();
  }
  return end;
}

std::string failure(std::string_view what, const ProcessEnd& end, const fs::path& log) {
  constexpr int kLogLines = 10;
  return fmt::format("{} {}\n{}", what, end.account, last_lines(log, kLogLines));
}

}  // namespace rankcheck::bisect
