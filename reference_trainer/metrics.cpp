#include "reference_trainer/metrics.h"

#include <ATen/ATen.h>

namespace reference {
namespace {

using rankcheck::ModelOutput;
using rankcheck::Samples;

at::Tensor scores_of(const ModelOutput& output) {
  const at::Tensor logits = output.logits.to(at::kFloat);
  return logits.select(1, 1) - logits.select(1, 0);
}

}  // namespace

Mean::Mean(at::Device device) : Metric(at::zeros({2}, at::device(device).dtype(at::kDouble))) {}

void Mean::add_values(const at::Tensor& mean, std::int64_t count) {
  state().copy_(state() + (at::stack({mean, at::ones_like(mean)}).to(at::kDouble) * count));
}

at::Tensor Mean::pooled(const World& world) const { return world.all_reduce(state()); }

at::Tensor Mean::value_of(const at::Tensor& state) const { return state[0] / state[1]; }

void MeanLoss::add(const Samples& batch, const ModelOutput& output) {
  add_values(output.loss, batch.target_count());
}

void MeanScore::add(const Samples& batch, const ModelOutput& output) {
  add_values(scores_of(output).mean(), batch.size());
}

Auc::Auc(at::Device device) : Metric(at::empty({0, 2}, at::device(device).dtype(at::kFloat))) {}

void Auc::add(const Samples& batch, const ModelOutput& output) {
  const at::Tensor scores = scores_of(output);
  const at::Tensor labels = batch.targets.to(scores.options());
  set_state(at::cat({state(), at::stack({scores, labels}, 1)}));
}

at::Tensor Auc::pooled(const World& world) const { return world.all_gather_uneven(state()); }

at::Tensor Auc::value_of(const at::Tensor& state) const {
  const at::Tensor rows = state.cpu();
  const at::Tensor scores = rows.select(1, 0);
  const at::Tensor is_positive = rows.select(1, 1) == 1;
  const at::Tensor positives = scores.masked_select(is_positive);
  const at::Tensor negatives = scores.masked_select(~is_positive).msort();

  // For each positive, the negatives that it beats, and those that it beats or ties with.
  const at::Tensor beaten = at::searchsorted(negatives, positives);
  const at::Tensor matched =
      at::searchsorted(negatives, positives, /*out_int32=*/false, /*right=*/true);
  return (beaten + matched).sum(at::kDouble) / (2 * positives.numel() * negatives.numel());
}

}  // namespace reference
