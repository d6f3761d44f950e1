// What every command that has cases does around them: the console, the output folder, known
// deviations, the baseline, repeats, and whole results however the run ends.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "harness/commands/exit_status.h"
#include "harness/commands/options.h"
#include "harness/results/baseline.h"
#include "harness/results/console.h"
#include "harness/results/output_folder.h"

namespace rankcheck {

/// The command calls `begin`, and then `started` and `record` for each of the --repeat runs of each
/// case that is not skipped. No two calls may overlap.
class Collector {
 public:
  /// Reads --known into `options`, prints `first_line` if there is one, and calls `run_cases`. That
  /// may stop early on an interruption. A UsageError from it passes through; any other exception
  /// becomes a shortfall.
  static Conclusion collect(const std::string& command, SharedOptions& options,
                            std::string_view first_line,
                            const std::function<void(Collector&)>& run_cases);

  [[nodiscard]] int cores() const { return results_.environment.cores; }
  Console& console() { return console_; }

  /// Each of `planned` says what is to run, and has a `rerun` that starts with "rankcheck ". One
  /// whose verdict is `skip`, with a reason, is final. The indices below are into this vector.
  /// Credentials are taken out of every case, and absolute paths out of its `rerun`.
  void begin(std::vector<CaseResult> planned, std::map<std::string, BackendFacts> backends,
             int jobs);

  void started(std::size_t index);

  /// `run` is a copy of the planned case, with its `seconds`, after `decide_verdict`. If it went
  /// wrong, `folder` is copied into the output folder, and `log_tails` are read from its launch
  /// folders unless `run` has some.
  void record(std::size_t index, CaseResult run, const fs::path& folder);

  /// To be called a few times a second while cases run.
  void tick();

  /// A reason why the cases are not the whole verdict.
  void add_shortfall(std::string reason) { shortfalls_.push_back(std::move(reason)); }

  /// What `validate` has measured so far, for results.json.
  void set_hardware(Json hardware) { results_.hardware = std::move(hardware); }

 private:
  Collector(const std::string& command, const SharedOptions& options);

  void run(std::string_view first_line, const std::function<void(Collector&)>& run_cases);
  void finish(std::size_t index);
  Conclusion end();
  [[nodiscard]] bool is_selected(const CaseResult& result) const {
    return !options_.deselected.contains(result.id);
  }
  [[nodiscard]] std::vector<CaseResult> decided_cases() const;
  [[nodiscard]] std::vector<UnmatchedEntry> unmatched_known() const;

  const SharedOptions& options_;
  Clock::time_point start_ = Clock::now();
  Baseline baseline_;
  OutputFolder out_;
  Console console_;
  Results results_;
  std::vector<CaseResult> cases_;  ///< As planned, until a run of theirs is recorded.
  std::vector<int> runs_;          ///< How many of each case's runs are over.
  std::size_t unfinished_ = 0;
  std::vector<std::string> shortfalls_;
  std::vector<CaseResult> earlier_failures_;  ///< Each stays until it has been run again.
  bool has_recorded_ = false;
  bool unsaved_ = false;
  Clock::time_point next_save_;
};

}  // namespace rankcheck
