// One pass over the validation set, each rank taking its share.
#pragma once

#include <rankcheck/job.h>
#include <rankcheck/workload.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "reference_trainer/metrics.h"
#include "reference_trainer/strategy.h"
#include "reference_trainer/world.h"

namespace reference {

class Evaluator {
 public:
  Evaluator(rankcheck::Job job, World world);
  virtual ~Evaluator() = default;

  /// Collective. Returns the job's metrics by name, over every rank's `batches`. Ranks may have
  /// different numbers of batches, or none: when they meet does not depend on that.
  virtual rankcheck::NamedTensors run(rankcheck::Model& model, Strategy& strategy,
                                      const std::vector<rankcheck::Samples>& batches) const;

 protected:
  using Metrics = std::map<std::string, std::unique_ptr<Metric>>;

  [[nodiscard]] virtual Metrics make_metrics() const;

  /// The same on every rank, in whatever order each has logged these names. A collective knows
  /// nothing of names: two metrics of one shape would be summed with each other, and silently.
  [[nodiscard]] virtual std::vector<std::string> pooling_order(
      std::vector<std::string> logged) const;

  /// Collective. The value over all ranks of a metric that has seen this rank's batches.
  [[nodiscard]] virtual at::Tensor reduce(Metric& metric) const;

  [[nodiscard]] const World& world() const { return world_; }

 private:
  rankcheck::Job job_;
  World world_;
};

}  // namespace reference
