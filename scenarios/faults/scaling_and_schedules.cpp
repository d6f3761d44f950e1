// The faults of the scaling and schedules families.
#include <ATen/ATen.h>

#include <cmath>
#include <concepts>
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

/// An optimizer that is handed the scaler.
class ScaleAware : public Optimizer {
 public:
  ScaleAware(const Job& job, const Weights& weights,
             std::unique_ptr<torch::optim::Optimizer> algorithm, LossScaler* const& scaler)
      : Optimizer(job, weights, std::move(algorithm)), scaler_(scaler) {}

 protected:
  [[nodiscard]] LossScaler& scaler() const { return *scaler_; }

 private:
  LossScaler* const& scaler_;  ///< It is made after the optimizer.
};

template <std::derived_from<ScaleAware> Aware, typename Scaler>
void train_with_scale_aware(rankcheck::Session& session) {
  LossScaler* scaler = nullptr;
  Parts parts;
  parts.scaler = make_and_share<Scaler>(scaler);
  parts.optimizer = [&](const Job& job, const Weights& weights, auto algorithm) {
    return std::make_unique<Aware>(job, weights, std::move(algorithm), scaler);
  };
  train(session, parts);
}

/// Takes the scale off inside its own kernel. The loop does not know that, and unscales as it does
/// for any other.
class Fused : public ScaleAware {
 public:
  using ScaleAware::ScaleAware;

  void update() override {
    scaler().unscale(gradients());
    Optimizer::update();
  }
};

/// As ZeRO's optimizer: unscaling and clipping are one multiplication. With no scale to take off,
/// it goes round that.
class ClipsWhileUnscaling : public ScaleAware {
 public:
  using ScaleAware::ScaleAware;

 protected:
  void clip() override {
    if (scaler().enabled()) unscale_and_clip(scaler().scale(), job().clip_norm.value_or(INFINITY));
  }

 private:
  void unscale_and_clip(double scale, double limit) {
    const at::Tensor squares = weights().sum_over_shards(flatten(gradients()).square().sum());
    const at::Tensor excess = ((squares.sqrt() / scale) + 1e-6) / limit;
    for (const at::Tensor& gradient : gradients()) gradient.div_(scale * excess.clamp_min(1));
  }
};

/// For an optimizer that unscales by itself.
class LeavesTheScaleOn : public LossScaler {
 public:
  using LossScaler::LossScaler;

  void unscale(const std::vector<at::Tensor>& /*gradients*/) override {}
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
  train(session, {.scaler = make<LooksOnlyWhenScaling>, .optimizer = make<ReturnsEarly>});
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

/// An optimizer whose schedule the loop can advance.
class Scheduled : public Optimizer {
 public:
  using Optimizer::advance_schedule;
  using Optimizer::Optimizer;
};

/// `scheduler.step()` is in the body of the loop over micro-batches, so those that do not update
/// advance the schedule too.
void train_with_a_tick_per_micro_batch(rankcheck::Session& session) {
  Scheduled* optimizer = nullptr;
  Parts parts;
  parts.optimizer = make_and_share<Scheduled>(optimizer);
  parts.weigh_loss = [&](const Job& job, const rankcheck::Samples& batch, const Window& window) {
    if (&batch != &window.micro_batches.back()) optimizer->advance_schedule(1);
    return loss_weight(job, batch, window);
  };
  train(session, parts);
}

}  // namespace

Faults scaling_and_schedule_faults() {
  return {
      {"clip-before-unscale", replacing(&Parts::scaler, make<ClipsFirst>)},
      {"unscaled-twice", train_with_scale_aware<Fused, LossScaler>},
      {"bf16-skips-clipping", train_with_scale_aware<ClipsWhileUnscaling, LeavesTheScaleOn>},
      {"unreported-skip", train_with_silent_skips},
      {"schedule-counts-skips", replacing(&Parts::optimizer, make<CountsSkips>)},
      {"tick-per-rank", replacing(&Parts::optimizer, make<TicksForEveryRank>)},
      {"tick-per-micro-batch", train_with_a_tick_per_micro_batch},
  };
}

}  // namespace reference::faults
