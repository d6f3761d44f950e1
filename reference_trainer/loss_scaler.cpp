#include "reference_trainer/loss_scaler.h"

#include <ATen/ATen.h>

#include <limits>

#include "reference_trainer/flat.h"

namespace reference {

LossScaler::LossScaler(const rankcheck::Job& job)
    : enabled_(job.scales_loss()),
      skips_(enabled_ || job.skip_non_finite),
      growth_interval_(job.loss_scale.growth_interval),
      state_{.scale = enabled_ ? job.loss_scale.initial : 1} {}

void LossScaler::backward(const at::Tensor& loss) { (loss * scale()).backward(); }

bool LossScaler::overflowed(const std::vector<at::Tensor>& gradients) const {
  return skips_ && !flatten(gradients).isfinite().all().item<bool>();
}

void LossScaler::unscale(const std::vector<at::Tensor>& gradients) {
  if (!enabled_) return;
  for (const at::Tensor& gradient : gradients) gradient.mul_(1 / scale());
}

void LossScaler::update(bool overflowed) {
  if (!enabled_) return;
  if (overflowed) {
    state_ = {.scale = scale() / 2};
  } else if (++state_.clean_steps == growth_interval_) {
    // The scale multiplies an fp32 loss, so it has to fit in fp32 itself.
    const bool can_grow = scale() * 2 <= std::numeric_limits<float>::max();
    state_ = {.scale = can_grow ? scale() * 2 : scale()};
  }
}

}  // namespace reference
