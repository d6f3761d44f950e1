// The model and the data that a trainer is handed.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/ordered_dict.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace rankcheck {

using NamedTensors = torch::OrderedDict<std::string, at::Tensor>;

/// Rows of a data set, or the whole of it. Dimension 0 of each tensor is the sample.
struct Samples {
  at::Tensor ids;     ///< int64. The probe reads them in `Model::forward`: keep them with the rows.
  at::Tensor inputs;  ///< float32 features, or int64 tokens.
  at::Tensor targets;  ///< int64, `[n]` or `[n, length]`. Padding is -100.

  [[nodiscard]] std::int64_t size() const { return ids.size(0); }
  /// The number of targets that are not padding: what a mean loss divides by.
  [[nodiscard]] std::int64_t target_count() const;
  [[nodiscard]] Samples select(std::span<const std::int64_t> rows) const;
  [[nodiscard]] Samples to(at::Device device) const;
};

struct ModelOutput {
  at::Tensor loss;    ///< The mean cross-entropy over the batch's targets; a float32 scalar.
  at::Tensor logits;  ///< The MLP's are `[n, 2]`; its score for the AUC is column 1 minus column 0.
};

/// What BatchNorm needs to know of a batch.
struct Statistics {
  at::Tensor mean;      ///< By feature, in float32.
  at::Tensor variance;  ///< The mean squared distance from `mean`.
  std::int64_t count = 0;
};

/// From a rank's own statistics to those of all ranks' samples. Gradients must flow through it.
using PoolStatistics = std::function<Statistics(const Statistics& own)>;

/// The Transformer's attention heads. `harness/rank/workload/transformer.cpp` defines that model.
inline constexpr std::int64_t kAttentionHeads = 4;

/// Starts on the CPU in float32, with the same weights on every rank. Move it, cast it and switch
/// it between `train()` and `eval()` like any module. It casts float inputs to its own dtype.
class Model : public torch::nn::Module {
 public:
  /// `batch` must not be empty.
  ModelOutput forward(const Samples& batch) { return forward(batch, named_parameters()); }

  /// Runs with `weights` in place of the module's own, as a replica on another device does. They
  /// may list the language model's tied weight under its second name too, "decoder.weight".
  virtual ModelOutput forward(const Samples& batch, const NamedTensors& weights) = 0;

  /// Until this is called, the BatchNorm layer goes by this rank's batch alone. Its running
  /// statistics are the module's buffers.
  virtual void synchronize_batch_norm(PoolStatistics pool) = 0;
};

}  // namespace rankcheck
