// --failed: the cases that went wrong in an earlier run.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "harness/commands/options.h"
#include "harness/commands/run/cases.h"
#include "harness/results/results.h"

namespace rankcheck {

inline constexpr const char* kFailedOption = "--failed";

/// The cases that failed or were in error in earlier results of `run`.
class Failures {
 public:
  /// Gets each failure, with absolute paths in its `rerun`. Throws UsageError if that will not do.
  using Inspect = std::function<void(const CaseResult&)>;

  /// Throws UsageError, or HarnessError if there is none, since nothing can then be judged.
  Failures(const std::vector<fs::path>& paths, const Inspect& inspect);

  /// Those that are of these scenarios, and on these axes.
  [[nodiscard]] std::vector<Case> cases(const std::vector<Scenario>& scenarios, const Matrix& axes,
                                        const TrainerChoice& trainer) const;

  /// The ids that the earlier results or the `baselines` have, and `cases` do not.
  [[nodiscard]] std::set<std::string> others(const std::vector<Case>& cases,
                                             const std::vector<fs::path>& baselines) const;

  /// `out` is the folder of the run that is to come.
  [[nodiscard]] EarlierRun earlier_run(const fs::path& out) const;

 private:
  void add(const fs::path& file, const Inspect& inspect);

  std::vector<fs::path> files_;
  std::vector<std::string> shortfalls_;
  std::vector<CaseResult> failures_;
  std::set<std::string> ids_;  ///< Of all the earlier cases.
};

}  // namespace rankcheck
