// The faults of the scaling and schedules families.
#include <ATen/ATen.h>

#include <memory>
#include <utility>
#include <vector>

#include "reference_trainer/flat.h"
#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

using rankcheck::Job;

/// Clips when the hook that follows backward runs, which is before the scale comes off.
class ClipsFirst : public LossScaler {
 public:
  explicit ClipsFirst(const Job& job) : LossScaler(job), limit_(job.clip_norm) {}

  void unscale(const std::vector<at::Tensor>& gradients) override {
    const double norm = flatten(gradients).norm().item<double>();
    if (limit_ && norm > *limit_) {
      for (const at::Tensor& gradient : gradients) gradient.mul_(*limit_ / norm);
    }
    LossScaler::unscale(gradients);
  }

 private:
  std::optional<double> limit_;
};

/// An optimizer that is handed the scale, and takes it off inside its own kernel.
class Fused : public Optimizer {
 public:
  Fused(const Job& job, const Weights& weights, std::unique_ptr<torch::optim::Optimizer> algorithm,
        LossScaler* const& scaler)
      : Optimizer(job, weights, std::move(algorithm)), scaler_(scaler) {}

  void update() override {
    scaler_->unscale(gradients());
    Optimizer::update();
  }

 private:
  LossScaler* const& scaler_;
};

/// The loop does not know that, and unscales as it does for any other.
void train_with_fused_optimizer(rankcheck::Session& session) {
  LossScaler* scaler = nullptr;
  Parts parts;
  parts.scaler = [&](const Job& job) {
    auto made = std::make_unique<LossScaler>(job);
    scaler = made.get();
    return made;
  };
  parts.optimizer = [&](const Job& job, const Weights& weights, auto algorithm) {
    return std::make_unique<Fused>(job, weights, std::move(algorithm), scaler);
  };
  train(session, parts);
}

/// Unscaling and clipping are one function, and bf16 has been told to go round it.
class ClipsWhileUnscaling : public Optimizer {
 public:
  using Optimizer::Optimizer;

 protected:
  void clip() override {
    const bool is_bf16 = job().precision == rankcheck::Precision::bf16 ||
                         job().precision == rankcheck::Precision::bf16_weights;
    if (!is_bf16) Optimizer::clip();
  }
};

/// With no loss scale, nothing outside the optimizer looks for an overflow.
class LooksOnlyWhenScaling : public LossScaler {
 public:
  using LossScaler::LossScaler;

  [[nodiscard]] bool overflowed(const std::vector<at::Tensor>& gradients) const override {
    return enabled() && LossScaler::overflowed(gradients);
  }
};

/// The optimizer does, and returns as if it had stepped.
class ReturnsEarly : public Optimizer {
 public:
  using Optimizer::Optimizer;

  void update() override {
    if (flatten(gradients()).isfinite().all().item<bool>()) return Optimizer::update();
    advance_schedule(1);
  }
};

void train_with_silent_skips(rankcheck::Session& session) {
  Parts parts;
  parts.scaler = make<LooksOnlyWhenScaling>;
  parts.optimizer = make<ReturnsEarly>;
  train(session, parts);
}

/// `scheduler.step()` follows `scaler.step(optimizer)`, whatever that did.
class CountsSkips : public Optimizer {
 public:
  using Optimizer::Optimizer;

  void skip() override { advance_schedule(1); }
};

/// Takes the schedule for one that was sized for a single process, and catches up for the others.
class TicksForEveryRank : public Optimizer {
 public:
  using Optimizer::Optimizer;

  void update() override {
    Optimizer::update();
    advance_schedule(job().processes() - 1);
  }
};

/// `scheduler.step()` ends the body of the loop over micro-batches, of which only the last updates.
class TicksForEveryMicroBatch : public Optimizer {
 public:
  using Optimizer::Optimizer;

  void update() override {
    advance_schedule(job().accumulation - 1);
    Optimizer::update();
  }
};

}  // namespace

Faults scaling_and_schedule_faults() {
  return {
      {"clip-before-unscale", replacing(&Parts::scaler, make<ClipsFirst>)},
      {"unscaled-twice", train_with_fused_optimizer},
      {"bf16-skips-clipping", replacing(&Parts::optimizer, make<ClipsWhileUnscaling>)},
      {"unreported-skip", train_with_silent_skips},
      {"schedule-counts-skips", replacing(&Parts::optimizer, make<CountsSkips>)},
      {"tick-per-rank", replacing(&Parts::optimizer, make<TicksForEveryRank>)},
      {"tick-per-micro-batch", replacing(&Parts::optimizer, make<TicksForEveryMicroBatch>)},
  };
}

}  // namespace reference::faults
