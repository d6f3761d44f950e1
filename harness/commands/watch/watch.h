// `rankcheck watch`: runs a user's script once for each case, and records its verdict.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/commands/exit_status.h"
#include "harness/commands/options.h"
#include "harness/commands/watch/launch.h"

namespace rankcheck::watch {

struct WatchOptions : SharedOptions {
  std::vector<std::string> command;
  std::optional<std::string> python;
  std::optional<int> steps;
  Ignored ignored;
  std::optional<std::int64_t> gpu_bytes;
};

/// Returns the exit status.
int watch_script(WatchOptions options);

// What `compare` shares with it.

/// One run of one case.
struct ScriptCase {
  const ScriptSpec& spec;
  CaseResult& result;
  std::optional<TemporaryFolder>& folder;  ///< To be made, with the ranks' logs in it.
  Originals& originals;
  std::function<void()> tick;
};

struct ScriptCommand {
  std::string name;
  std::string notice;                         ///< Is printed first, before the script's command.
  std::vector<std::string> own_options = {};  ///< For the command that repeats a case.
  std::optional<std::string> variant = {};    ///< Tells its cases from those of other options.
  std::function<Judgement(const ScriptCase&)> judge;
};

/// Crosses the ranks and the backends, and records each case's verdict.
Conclusion run_script_cases(const ScriptCommand& command, WatchOptions& options);

/// Also puts into `result` what the script turned out to do.
Judgement judge_watched(const Watched& watched, const ScriptSpec& spec, const Ignored& ignored,
                        CaseResult& result);

/// With the interpreter that --python names. Throws UsageError.
std::vector<std::string> with_interpreter(std::vector<std::string> command,
                                          const WatchOptions& options);

}  // namespace rankcheck::watch
