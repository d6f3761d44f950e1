// The programs that a bisection runs to their end: git, pip, a build, and rankcheck itself.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/launch/child.h"

namespace rankcheck::bisect {

/// It runs in a session of its own, so that it can ask the terminal nothing, and all that it
/// starts ends with it.
struct Process {
  std::vector<std::string> argv;
  fs::path folder;
  Variables environment;  ///< All of it.
  std::optional<Seconds> limit = {};
};

struct ProcessEnd {
  std::optional<int> status;  ///< Nothing if it died of a signal, or was stopped at its limit.
  std::string account;        ///< Such as "exited with status 2".
  std::string output = {};    ///< From `capture` alone, as is the next.
  std::string errors = {};

  [[nodiscard]] bool succeeded() const { return status == 0; }
};

// On a signal, these two stop the process and throw Interrupted.

ProcessEnd run_logged(const Process& process, const fs::path& log);
ProcessEnd capture(const Process& process, std::string_view input = "");

/// Such as "the build exited with status 2", and on further lines the end of its log.
std::string failure(std::string_view what, const ProcessEnd& end, const fs::path& log);

}  // namespace rankcheck::bisect
