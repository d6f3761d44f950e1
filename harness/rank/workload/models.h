// The models, as functions of their weights. This is all that a trainer and the oracle share.
#pragma once

#include <rankcheck/job.h>
#include <rankcheck/workload.h>

namespace rankcheck {

/// How a BatchNorm layer runs, if the weights have one.
struct Normalization {
  /// Goes by the batch's statistics, and moves the running ones toward them in place.
  bool training = false;
  PoolStatistics pool = {};
};

/// `weights` hold the buffers too.
at::Tensor compute_logits(Architecture architecture, const at::Tensor& inputs,
                          const NamedTensors& weights, const Normalization& normalization);

/// The cross-entropy of each target, 0 for padding, in the shape of `targets`. It is computed in
/// float32 at least, as autocast would.
at::Tensor target_losses(const at::Tensor& logits, const at::Tensor& targets);

}  // namespace rankcheck
