// The faults of cpu-metric-all-reduce.
#include <ATen/ATen.h>

#include <chrono>
#include <memory>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

/// Averages every finished metric over the ranks, on whatever device it happens to be. The ranks
/// agree already, so where the backend takes the AUC's host tensor nothing changes.
class ReducesEverything : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  [[nodiscard]] at::Tensor reduce(Metric& metric) const override {
    return world().all_reduce(Evaluator::reduce(metric)) / world().size();
  }
};

/// All-reduces each rank's metric, and forgets that an all-reduce sums.
class SumsMetrics : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  [[nodiscard]] at::Tensor reduce(Metric& metric) const override {
    return world().all_reduce(metric.value().to(world().device()));
  }
};

/// Lets rank 0's shard speak for the whole set.
class TrustsRankZero : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  [[nodiscard]] at::Tensor reduce(Metric& metric) const override {
    return world().broadcast(metric.value().to(world().device()));
  }
};

/// Averages the ranks' AUCs, as if the AUC were a mean over samples.
class AveragesAucs : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  [[nodiscard]] at::Tensor reduce(Metric& metric) const override {
    if (dynamic_cast<Auc*>(&metric) == nullptr) return Evaluator::reduce(metric);
    return world().all_reduce(metric.value().to(world().device())) / world().size();
  }
};

/// A module that remembers its device. Moving it moves its children's tensors, by way of
/// `Module::to`, which knows nothing of what they remember.
class DeviceAwareModule : public torch::nn::Module {
 public:
  [[nodiscard]] at::Device device() const { return device_; }

  void move_to(at::Device device) {
    device_ = device;
    to(device);
  }

 private:
  at::Device device_ = at::kCPU;
};

/// Keeps the loss metric on the device that a nested module believes itself to be on.
class NestsItsMetric : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  [[nodiscard]] Metrics make_metrics() const override {
    DeviceAwareModule parent;
    const auto nested = parent.register_module("metric", std::make_shared<DeviceAwareModule>());
    parent.move_to(world().device());

    Metrics metrics = Evaluator::make_metrics();
    metrics["val_loss"] = std::make_unique<MeanLoss>(nested->device());
    return metrics;
  }
};

/// Takes the choice of Gloo for a choice of the CPU, and says nothing of the GPUs left idle.
World gloo_on_the_host(rankcheck::Session& session) {
  constexpr std::chrono::minutes kGlooTimeout(30);
  const auto store = c10::make_intrusive<c10d::PrefixStore>("gloo", session.group()->getStore());
  return {rankcheck::connect_group(rankcheck::Backend::gloo, rankcheck::seat_of(session), store,
                                   kGlooTimeout),
          std::vector<at::Device>(session.devices().size(), at::kCPU)};
}

}  // namespace

Faults cpu_metric_all_reduce_faults() {
  return {
      {"host-metric", replacing(&Parts::evaluator, make<ReducesEverything>)},
      {"summed-metric", replacing(&Parts::evaluator, make<SumsMetrics>)},
      {"rank0-metric", replacing(&Parts::evaluator, make<TrustsRankZero>)},
      {"mean-of-aucs", replacing(&Parts::evaluator, make<AveragesAucs>)},
      {"stale-metric-device", replacing(&Parts::evaluator, make<NestsItsMetric>)},
      {"cpu-fallback", replacing(&Parts::world, gloo_on_the_host)},
  };
}

}  // namespace reference::faults
