// The models, as functions of their weights. This is all that a trainer and the oracle share.
#pragma once

#include <rankcheck/job.h>
#include <rankcheck/workload.h>

namespace rankcheck {

/// What one call of a model does beyond its weights and inputs.
struct CallSettings {
  /// BatchNorm goes by the batch's statistics, and moves the running ones toward them in place.
  bool training = false;
  PoolStatistics pool = {};
  at::Tensor dropout = {};  ///< If it is defined, the MLP's hidden units are multiplied by it.
};

/// `weights` hold the buffers too.
at::Tensor compute_logits(const ModelSpec& model, const at::Tensor& inputs,
                          const NamedTensors& weights, const CallSettings& settings);

/// The cross-entropy of each target, 0 for padding, in the shape of `targets`. It is computed in
/// float32 at least, as autocast would.
at::Tensor target_losses(const ModelSpec& model, const at::Tensor& logits,
                         const at::Tensor& targets);

}  // namespace rankcheck
