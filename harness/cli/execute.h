// What `run`, `reproduce` and `validate` share: from cases, through the trainers, to the flow.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/cli/cases.h"
#include "harness/cli/exit_status.h"
#include "harness/cli/flow.h"
#include "harness/cli/options.h"
#include "harness/cli/plan.h"
#include "harness/launch/runner.h"

namespace rankcheck {

/// Plans the scenarios' cases, and has their trainers run them.
class Execution {
 public:
  /// Starts the trainers, to ask what they can do.
  Execution(Flow& flow, const SharedOptions& options, const std::vector<Case>& cases);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] int jobs() const { return plan_.batches.empty() ? jobs_ : plan_.batches[0].jobs; }

  /// The flow has begun, with the plan's results from `first_index` on.
  void run(std::size_t first_index = 0);

 private:
  [[nodiscard]] RunnerOptions runner_options() const;
  void run_batch(const Batch& batch);
  void judge(std::size_t index, const TaskResult& ran);

  Flow& flow_;
  const SharedOptions& options_;
  int jobs_;
  std::optional<Runner> runner_;
  Plan plan_;
  std::size_t first_index_ = 0;
};

/// Whether a run that skips a case can pass.
enum class Skips : std::uint8_t { allowed, fall_short };

/// However it ends, it leaves whole results in `options.out`, with the cases that finished.
Conclusion execute(const std::string& command, const std::vector<Case>& cases,
                   const SharedOptions& options, Skips skips);

}  // namespace rankcheck
