// BatchNorm over the global batch, as `nn.SyncBatchNorm`.
//
// Left alone, each rank would normalise by its own samples, and the result would depend on how many
// ranks there are. So the ranks gather each other's statistics in the forward pass. Every rank's
// loss then depends on every rank's samples, and backward has to carry that across too.
#pragma once

#include <rankcheck/workload.h>

#include "reference_trainer/world.h"

namespace reference {

class StatisticsPool {
 public:
  explicit StatisticsPool(World world);
  virtual ~StatisticsPool() = default;

  /// Collective, and so is its backward pass. Every rank needs a sample.
  [[nodiscard]] virtual rankcheck::Statistics pool(const rankcheck::Statistics& own) const;

 protected:
  /// Each rank's number of samples, which is how much its statistics weigh.
  [[nodiscard]] virtual at::Tensor counts(std::int64_t own) const;

  [[nodiscard]] const World& world() const { return world_; }

 private:
  World world_;
};

}  // namespace reference
