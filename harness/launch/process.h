// How rankcheck starts a program: a rank server, a judge, a watched command, git, pip or a build.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/launch/channel.h"
#include "harness/launch/environment.h"
#include "harness/support/daemon.h"

namespace rankcheck {

struct Process {
  std::vector<std::string> argv;  ///< The program is found as a shell would find it.
  Variables environment = current_environment();  ///< All of it.
  fs::path folder = {};                           ///< If it is not to be the working folder.
};

class CannotStart : public HarnessError {
 public:
  CannotStart(const std::string& program, const std::string& reason)
      : HarnessError("cannot start " + program + ": " + reason), reason(reason) {}

  std::string reason;
};

/// A program with every process that it starts. It runs under a subreaper, a daemon that adopts its
/// orphans and kills them all when this object or this process goes. It has no terminal to ask, and
/// Ctrl-C reaches the command alone.
class ProcessTree {
 public:
  /// `streams` become the program's descriptors from 0 on. The subreaper keeps the `log` short.
  /// Throws CannotStart.
  ProcessTree(const Process& process, const std::vector<int>& streams,
              const std::optional<fs::path>& log);

  /// With no input, and all output to `log`. An open `channel` becomes `Channel::kInherited`.
  ProcessTree(const Process& process, const fs::path& log, const Descriptor& channel = {});

  [[nodiscard]] pid_t program() const { return program_; }

  /// Readable when `take_status` has something.
  [[nodiscard]] int descriptor() const { return subreaper_->socket().get(); }

  /// The program's wait status, once, when it has ended. Does not wait.
  std::optional<int> take_status();

  /// Returns when only the program is left, with the descendants that have a line of parents to it.
  void kill_orphans();

  /// Returns when no process is left.
  void kill();

 private:
  std::optional<Daemon> subreaper_;
  pid_t program_ = 0;
  bool has_status_to_come_ = true;
  std::optional<int> early_status_;  ///< It has come while `kill_orphans` waited.
};

struct ProcessEnd {
  std::optional<int> status;  ///< Nothing if it died of a signal, or was stopped at its limit.
  std::string account;        ///< Such as "exited with status 2".
  std::string output = {};    ///< From `capture` alone, as is the next.
  std::string errors = {};

  [[nodiscard]] bool succeeded() const { return status == 0; }
};

// These two run a process to its end, or to its `limit`. One that cannot start has status 127, as
// in a shell. On a signal, they stop the process and throw Interrupted.

ProcessEnd run_logged(const Process& process, const fs::path& log,
                      std::optional<Seconds> limit = {});
ProcessEnd capture(const Process& process, std::optional<Seconds> limit = {},
                   std::string_view input = "");

/// Runs a process to its end, and leaves its standard error to the user. Throws CannotStart.
std::string output_of(const Process& process);

/// Such as "the build exited with status 2", and on further lines the end of its log.
std::string describe_failure(std::string_view what, const ProcessEnd& end, const fs::path& log);

/// Replaces this process, so that signals and the exit status are the program's own. `what` names
/// the program in the error.
[[noreturn]] void become(Process process, const std::string& what);

}  // namespace rankcheck
