// --failed: the cases that went wrong in an earlier run.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "harness/cli/cases.h"
#include "harness/cli/options.h"
#include "harness/results/results.h"

namespace rankcheck {

inline constexpr const char* kFailedOption = "--failed";

/// The cases that failed or were in error in earlier results of `run`.
class Failures {
 public:
  /// Throws UsageError, or HarnessError if there is none, since nothing can then be judged.
  explicit Failures(const std::vector<fs::path>& paths);

  /// Gives `arguments` the trainer, the seed and the rest as they were then, and the failures'
  /// scenarios and ranks, but for those that are `given`. Returns a line that says so.
  std::string restore(Arguments& arguments, const std::set<std::string>& given) const;

  /// Those that are of these scenarios, and on these axes.
  [[nodiscard]] std::vector<Case> cases(const std::vector<Scenario>& scenarios, const Matrix& axes,
                                        const TrainerChoice& trainer) const;

  /// The ids that the earlier results or the `baselines` have, and `cases` do not.
  [[nodiscard]] std::set<std::string> others(const std::vector<Case>& cases,
                                             const std::vector<fs::path>& baselines) const;

  /// `out` is the folder of the run that is to come.
  [[nodiscard]] EarlierRun earlier_run(const fs::path& out) const;

 private:
  void add(const fs::path& file);
  void add_options(const CaseResult& result);

  std::vector<fs::path> files_;
  std::vector<std::string> shortfalls_;
  std::vector<CaseResult> failures_;
  std::set<std::string> ids_;  ///< Of all the earlier cases.
  std::vector<std::string> scenarios_;
  std::map<std::string, std::string> options_;
};

}  // namespace rankcheck
