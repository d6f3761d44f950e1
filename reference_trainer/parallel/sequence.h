// Sequence parallelism ("Reducing Activation Recomputation in Large Transformer Models", arXiv
// 2205.05198, section 4.2).
//
// Outside tensor.h's split region there are only norms and sums, which take one token at a time. So
// there each rank may keep a chunk of each sequence, and not a copy of all of it. That costs no
// extra traffic, because an all-reduce is a reduce-scatter and then an all-gather: the first now
// leaves the region, and the second enters the next one.
//
// The price is paid in split_weights.h. A weight outside the region has now seen only this rank's
// tokens, so its gradient is a partial sum.
#pragma once

#include "reference_trainer/parallel/tensor.h"

namespace reference {

class SequenceParallel : public TensorParallel {
 public:
  using TensorParallel::TensorParallel;

  [[nodiscard]] at::Tensor enter(const at::Tensor& x) const override {
    return gather_from(axis(), x, kSequenceDim);
  }

  [[nodiscard]] at::Tensor leave(const at::Tensor& partial) const override {
    return reduce_scatter_to(axis(), partial, kSequenceDim);
  }

  [[nodiscard]] at::Tensor own_tokens(const at::Tensor& all) const override {
    return axis().own_chunk(all, kSequenceDim);
  }

  /// Joins each sequence first. In one row, the ranks' tokens take turns, sample by sample.
  [[nodiscard]] at::Tensor all_tokens(const at::Tensor& own) const override {
    return axis().all_gather(own, kSequenceDim).flatten();
  }
};

}  // namespace reference
