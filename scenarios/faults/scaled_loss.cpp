// The faults of scaled-loss.
#include <ATen/ATen.h>
#include <ATen/core/ivalue.h>

#include <utility>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

/// Scaling in the style of Apex's `with amp.scale_loss(loss, optimizer) as scaled`. Entering the
/// scope gives the scaled loss, and leaving it is what unscales the gradients.
class ScalingScope : public torch::CustomClassHolder {
 public:
  ScalingScope(at::Tensor loss, double scale) : loss_(std::move(loss)), scale_(scale) {}

  [[nodiscard]] at::Tensor enter() const { return loss_ * scale_; }

 private:
  at::Tensor loss_;
  double scale_;
};

/// Takes whatever the scaling hook returns for the loss.
class ScopeNotEntered : public LossScaler {
 public:
  using LossScaler::LossScaler;

  void backward(const at::Tensor& loss) override { scaling_hook(loss).toTensor().backward(); }

 private:
  [[nodiscard]] c10::IValue scaling_hook(const at::Tensor& loss) const {
    if (!enabled()) return loss;
    return c10::IValue::make_capsule(c10::make_intrusive<ScalingScope>(loss, scale()));
  }
};

/// Enters the scope by hand, counts on it to unscale, and never leaves it.
class ScopeNotLeft : public LossScaler {
 public:
  using LossScaler::LossScaler;

  void backward(const at::Tensor& loss) override { ScalingScope(loss, scale()).enter().backward(); }
  void unscale(const std::vector<at::Tensor>& /*gradients*/) override {}
};

/// `loss *= scale`, on the very tensor that the loop goes on to log.
class ScalesInPlace : public LossScaler {
 public:
  using LossScaler::LossScaler;

  void backward(const at::Tensor& loss) override { loss.mul_(scale()).backward(); }
};

}  // namespace

Faults scaled_loss_faults() {
  return {
      {"scope-not-entered", replacing(&Parts::scaler, make<ScopeNotEntered>)},
      {"scope-not-left", replacing(&Parts::scaler, make<ScopeNotLeft>)},
      {"scaled-loss-logged", replacing(&Parts::scaler, make<ScalesInPlace>)},
  };
}

}  // namespace reference::faults
