// Dynamic loss scaling, by the rules of `torch.amp.GradScaler`.
//
// fp16 flushes small gradients to zero. Multiplying the loss by a large scale lifts them all into
// range, and dividing afterwards, in fp32, gives the true values back. The best scale is the
// largest that does not overflow, so the scaler keeps probing: an overflow costs one skipped step
// and halves the scale, and a run of clean steps doubles it.
#pragma once

#include <ATen/core/Tensor.h>
#include <rankcheck/job.h>

#include <vector>

namespace reference {

/// Outside fp16 the scale stays at 1, and nothing counts as an overflow unless the job says so.
class LossScaler {
 public:
  struct State {
    double scale = 1;
    int clean_steps = 0;  ///< Since the scale last changed.
  };

  explicit LossScaler(const rankcheck::Job& job);
  virtual ~LossScaler() = default;

  [[nodiscard]] bool enabled() const { return enabled_; }
  /// Whether a step may be skipped.
  [[nodiscard]] bool skips() const { return skips_; }
  [[nodiscard]] double scale() const { return state_.scale; }

  /// Adds the gradient of `loss`, times the scale, to the parameters' gradients.
  virtual void backward(const at::Tensor& loss);

  /// Ask after the reduction. It spreads one rank's infinity to all, so that replicas reach the
  /// same answer without another collective.
  [[nodiscard]] virtual bool overflowed(const std::vector<at::Tensor>& gradients) const;

  /// Takes the scale out of fp32 `gradients`. Do it before anything looks at their size.
  virtual void unscale(const std::vector<at::Tensor>& gradients);

  /// Chooses the next step's scale.
  void update(bool overflowed);

  [[nodiscard]] State state() const { return state_; }
  virtual void load(State state) { state_ = state; }

 private:
  bool enabled_;
  bool skips_;
  int growth_interval_;
  State state_;
};

}  // namespace reference
