// Expert parallelism: each rank holds some of a block's experts, and the tokens travel to them
// ("GShard", arXiv 2006.16668).
//
//     sort the tokens by expert -> all-to-all -> run own experts -> all-to-all back -> unsort
//
// The ranks of the expert axis are data parallel in all other layers, so each has tokens of its
// own. How many go where differs from step to step, and so the counts are exchanged first. No token
// is dropped. An expert's two layers are also split over the tensor axis, like any feed-forward
// pair.
#pragma once

#include "reference_trainer/parallel/tensor.h"

namespace reference {

/// This rank's part of a block's experts. `up` and `down` have one entry for each in dimension 0.
struct ExpertLayers {
  at::Tensor router;
  Layer up;
  Layer down;
};

class Experts {
 public:
  Experts(const Axis& axis, const TensorParallel& tensor) : axis_(axis), tensor_(tensor) {}
  virtual ~Experts() = default;

  /// `x` and `tokens` are this rank's, as it has them outside the split region. A token's id picks
  /// its expert, and the router scales that expert's output.
  [[nodiscard]] at::Tensor mix(const at::Tensor& x, const at::Tensor& tokens,
                               const ExpertLayers& layers) const;

 protected:
  /// As `TensorParallel::enter`.
  [[nodiscard]] virtual at::Tensor enter(const at::Tensor& x) const { return tensor_.enter(x); }

  /// What this rank adds of an expert's output bias. Only the expert's ranks have that bias, so it
  /// cannot wait until the partial sums are added up at the token's home. Each adds its share.
  [[nodiscard]] virtual at::Tensor share_of(const at::Tensor& bias) const;

 private:
  /// Partial sums over the tensor axis, in the order of `rows`. `routes` has each row's expert.
  [[nodiscard]] at::Tensor dispatch_and_combine(const at::Tensor& rows, const at::Tensor& routes,
                                                const ExpertLayers& layers) const;

  /// `rows` come by sender, and within each by expert. `counts` is [senders, own experts].
  [[nodiscard]] at::Tensor run_own(const at::Tensor& rows, const at::Tensor& counts,
                                   const ExpertLayers& layers) const;

  const Axis& axis_;
  const TensorParallel& tensor_;
};

}  // namespace reference
