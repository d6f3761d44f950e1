// Tensor parallelism: each rank holds a slice of a layer's matrix ("Megatron-LM", arXiv
// 1909.08053).
//
// Two linear layers with something elementwise between them need one collective in each direction.
// The first is column parallel: each rank computes some of its outputs, from all of the input. The
// second is row parallel: each rank takes just those outputs in, and gets a partial sum.
//
//     x -> enter -> column-parallel -> GELU -> row-parallel -> leave -> + bias
//          `----------------- the split region ------------------'
//
// Attention is the same, with each rank's columns making whole heads. Outside the split region,
// every rank computes the same thing. sequence.h saves that duplicate work.
#pragma once

#include "reference_trainer/parallel/mappings.h"

namespace reference {

/// Activations are [batch, sequence, width].
inline constexpr std::int64_t kSequenceDim = 1;

/// This rank's part of a linear layer or a norm.
struct Layer {
  at::Tensor weight;
  at::Tensor bias;
};

class TensorParallel {
 public:
  explicit TensorParallel(const Axis& axis) : axis_(axis) {}
  virtual ~TensorParallel() = default;

  [[nodiscard]] const Axis& axis() const { return axis_; }

  /// Into the split region. There, a column-parallel layer is a plain `linear` with this rank's
  /// slices of the weight and the bias. Each rank's slice adds a part to the input's gradient.
  [[nodiscard]] virtual at::Tensor enter(const at::Tensor& x) const;

  /// Out of it, from each rank's partial sum.
  [[nodiscard]] virtual at::Tensor leave(const at::Tensor& partial) const;

  /// Leaves the region. The bias is whole on every rank, so it is added after the sum: once.
  [[nodiscard]] at::Tensor row_parallel(const at::Tensor& x, const Layer& layer) const;

  /// Of a tensor with an entry for each token, the part that this rank has outside the region.
  [[nodiscard]] virtual at::Tensor own_tokens(const at::Tensor& all) const { return all; }

  /// The other way: an entry for each token of the region, in one row. It has no gradient.
  [[nodiscard]] virtual at::Tensor all_tokens(const at::Tensor& own) const { return own.flatten(); }

 protected:
  /// The sum over the ranks of `x` times this rank's slice of a row-parallel weight.
  [[nodiscard]] virtual at::Tensor multiply_and_leave(const at::Tensor& x,
                                                      const at::Tensor& weight) const;

 private:
  const Axis& axis_;
};

}  // namespace reference
