#include "reference_trainer/parallel/vocabulary.h"

#include <ATen/ATen.h>

namespace reference {
namespace {

/// Where tokens fall in this rank's range of `size` rows.
struct InRange {
  InRange(const at::Tensor& tokens, const Axis& axis, std::int64_t size) {
    const at::Tensor offsets = (tokens - (axis.rank() * size)).unsqueeze(-1);
    rows = offsets.clamp(0, size - 1);
    is_own = offsets.eq(rows);
  }

  at::Tensor rows;  ///< Any valid row, for a token of another rank's.
  at::Tensor is_own;
};

}  // namespace

at::Tensor Vocabulary::embed(const at::Tensor& tokens, const at::Tensor& table) const {
  const InRange range(tokens, axis(), table.size(0));
  return tensor_.leave(at::embedding(table, range.rows.squeeze(-1)) * range.is_own);
}

at::Tensor Vocabulary::logits(const at::Tensor& x, const Layer& layer) const {
  return at::linear(tensor_.enter(x), layer.weight, layer.bias);
}

at::Tensor Vocabulary::losses(const at::Tensor& own_logits, const at::Tensor& targets,
                              double smoothing) const {
  // Taking off the largest logit keeps `exp` finite, and changes neither the loss nor its gradient.
  // All ranks have to take off the same number.
  const at::Tensor wide = own_logits.to(at::kFloat);
  const at::Tensor maxima = axis().all_gather(wide.detach().amax(-1, /*keepdim=*/true), -1);
  const at::Tensor logits = wide - maxima.amax(-1, /*keepdim=*/true);

  const InRange range(targets, axis(), logits.size(-1));
  const at::Tensor own_targets = (logits.gather(-1, range.rows) * range.is_own).squeeze(-1);
  at::Tensor losses = reduce_from(axis(), logits.exp().sum(-1)).log();
  losses = losses - ((1 - smoothing) * reduce_from(axis(), own_targets));
  if (smoothing > 0) losses = losses - (smoothing * mean_of(logits));
  return losses * targets.ge(0);
}

at::Tensor Vocabulary::mean_of(const at::Tensor& own_logits) const {
  return reduce_from(axis(), own_logits.mean(-1)) / axis().size();
}

}  // namespace reference
