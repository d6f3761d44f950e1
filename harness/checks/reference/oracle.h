// What the checks ask of the oracle. harness/oracle implements it with LibTorch.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "harness/support/tensor_data.h"

namespace rankcheck {

using NamedValues = std::map<std::string, Values>;

enum class Arithmetic : std::uint8_t {
  exact,    ///< float64.
  rounded,  ///< The job's precision. Its distance from `exact` is what rounding can explain.
};

struct WeightedBatch {
  Ids ids;
  double weight = 1;    ///< Backward starts from the batch's mean loss times this.
  Values inputs = {};   ///< Row-major, in place of the stored ones, if the trainer augmented them.
  Values dropout = {};  ///< Row-major: what each hidden unit was multiplied by, under dropout.
};

/// The micro-batches whose gradients one process accumulates.
using Share = std::vector<WeightedBatch>;

struct Pass {
  std::map<std::int64_t, double> losses;  ///< By sample: the sum over its targets.
  std::map<std::int64_t, double> scores;  ///< By sample, for the AUC. The MLP only.
  NamedValues gradient;                   ///< A parameter that no sample used is absent.
  NamedValues buffers;                    ///< As training leaves them.
};

class Oracle {
 public:
  Oracle() = default;
  Oracle(const Oracle&) = delete;
  Oracle& operator=(const Oracle&) = delete;
  virtual ~Oracle() = default;

  /// The gradient is the mean over `shares` of each one's accumulated gradient. `weights` hold the
  /// buffers too, and BatchNorm goes by one batch at a time.
  [[nodiscard]] virtual Pass train(const NamedValues& weights, const std::vector<Share>& shares,
                                   Arithmetic arithmetic) const = 0;

  /// Leaves the gradient empty.
  [[nodiscard]] virtual Pass evaluate(const NamedValues& weights, const Ids& ids,
                                      Arithmetic arithmetic) const = 0;

  /// Calls `task` with each index below `count`, perhaps side by side. A task may use all
  /// the rest of the oracle.
  virtual void for_each(int count, const std::function<void(int)>& task) const {
    for (int index = 0; index < count; ++index) task(index);
  }
};

}  // namespace rankcheck
