// What every command that has cases does around them: the console, the output folder, known
// deviations, the baseline, repeats, and whole results however the run ends.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "harness/cli/exit_status.h"
#include "harness/cli/options.h"
#include "harness/results/results.h"

namespace rankcheck {

/// The command calls `begin`, and then `started` and `record` for each of the `options().repeat`
/// runs of each case that is not skipped. No two calls may overlap.
class Flow {
 public:
  Flow() = default;
  Flow(const Flow&) = delete;
  Flow& operator=(const Flow&) = delete;
  virtual ~Flow() = default;

  /// With --known read, as `flow_options_again` needs them.
  [[nodiscard]] virtual const SharedOptions& options() const = 0;
  [[nodiscard]] virtual int cores() const = 0;

  /// On a terminal, says what the run waits for until the next output replaces it.
  virtual void show_status(std::string_view text) = 0;

  /// Prints `text` and a line break, unless it is empty.
  virtual void say(std::string_view text) = 0;

  /// Each of `planned` says what is to run, and has a `rerun` that starts with "rankcheck ". One
  /// whose verdict is `skip`, with a reason, is final. The indices below are into this vector.
  /// The flow takes credentials out of every case, and absolute paths out of its `rerun`.
  virtual void begin(std::vector<CaseResult> planned, std::map<std::string, BackendFacts> backends,
                     int jobs) = 0;

  virtual void started(std::size_t index) = 0;

  /// `run` is a copy of the planned case, with its `seconds`, after `decide_verdict`. If it went
  /// wrong, `folder` is copied into the output folder, and `log_tails` are read from its launch
  /// folders unless `run` has some.
  virtual void record(std::size_t index, CaseResult run, const fs::path& folder) = 0;

  /// To be called a few times a second while cases run.
  virtual void tick() = 0;

  /// A reason why the cases are not the whole verdict.
  virtual void add_shortfall(std::string reason) = 0;

  /// What `validate` has measured so far, for results.json.
  virtual void set_hardware(Json hardware) = 0;
};

/// Prints `first_line`, if there is one, and calls `run_cases`. That may stop early on an
/// interruption. A UsageError from it passes through; any other exception becomes a shortfall.
Conclusion run_flow(const std::string& command, SharedOptions options, std::string_view first_line,
                    const std::function<void(Flow&)>& run_cases);

}  // namespace rankcheck
