// What `run`, `reproduce` and `validate` share: from cases, through the trainers, to the collector.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/commands/collector.h"
#include "harness/commands/run/plan.h"
#include "harness/launch/runner.h"

namespace rankcheck {

/// Plans the scenarios' cases, and has their trainers run them.
class Execution {
 public:
  /// Starts the trainers, to ask what they can do.
  Execution(Collector& collector, const SharedOptions& options, const std::vector<Case>& cases);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] int jobs() const { return plan_.batches.empty() ? jobs_ : plan_.batches[0].jobs; }

  /// The collector has begun, with the plan's results from `first_index` on.
  void run(std::size_t first_index = 0);

 private:
  [[nodiscard]] RunnerOptions runner_options() const;
  void run_batch(const Batch& batch);
  void record_verdict(std::size_t index, const TaskResult& ran);

  Collector& collector_;
  const SharedOptions& options_;
  int jobs_;
  std::optional<Runner> runner_;
  Plan plan_;
  std::size_t first_index_ = 0;
};

/// However it ends, it leaves whole results in `options.out`, with the cases that finished.
Conclusion execute(const std::string& command, const std::vector<Case>& cases,
                   SharedOptions& options);

/// Returns the exit status. Under a launcher, rank 0 runs `command` with `options` fitted to the
/// launcher's ranks, and the others serve it and exit as it does. `trainers` lists all that the
/// command may start.
int run_across_ranks(SharedOptions& options,
                     const std::function<std::vector<TrainerCommand>()>& trainers,
                     const std::function<Conclusion()>& command);

}  // namespace rankcheck
