// The faults of the model-parallel family that lie in the pipeline's schedule.
#include <ATen/ATen.h>

#include <memory>
#include <vector>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

/// A hook on each stage's output divides by the accumulation, as if that output were the loss.
class DividesAtEveryStage : public Pipeline {
 public:
  using Pipeline::Pipeline;

  at::Tensor run(std::span<const MicroBatch> batches) override {
    accumulation_ = std::ssize(batches);
    return Pipeline::run(batches);
  }

 protected:
  void backward(const at::Tensor& output, const at::Tensor& gradient) override {
    Pipeline::backward(output, gradient / accumulation_);
  }

 private:
  std::int64_t accumulation_ = 1;
};

/// Accumulates over several calls of a schedule that takes two micro-batches. The schedule sums
/// their losses, and ends each call by dividing the gradients that it finds by their number.
class ScalesAfterEachCall : public Pipeline {
 public:
  ScalesAfterEachCall(const Mesh& mesh, const Stage& stage, LossScaler& scaler,
                      const Weights& weights)
      : Pipeline(mesh, stage, scaler), weights_(weights) {}

  at::Tensor run(std::span<const MicroBatch> batches) override {
    std::vector<at::Tensor> losses;
    while (!batches.empty()) {
      const auto count = std::min<std::int64_t>(2, std::ssize(batches));
      std::vector<MicroBatch> call(batches.begin(), batches.begin() + count);
      batches = batches.subspan(count);
      for (MicroBatch& batch : call) batch.weight *= static_cast<double>(count);
      losses.push_back(Pipeline::run(call) / count);
      for (const auto& parameter : weights_.parameters()) parameter->grad().div_(count);
    }
    return at::stack(losses).sum();
  }

 private:
  const Weights& weights_;
};

void train_with_scaling_schedule(rankcheck::Session& session) {
  Weights* weights = nullptr;
  Parts parts;
  parts.split_weights = make_and_share<SplitWeights>(weights);
  parts.pipeline = [&](const Mesh& mesh, const Stage& stage, LossScaler& scaler) {
    return std::make_unique<ScalesAfterEachCall>(mesh, stage, scaler, *weights);
  };
  train(session, parts);
}

/// Splits an exchange in two, and on every stage the send comes first.
class AlwaysSendsFirst : public Pipeline {
 public:
  using Pipeline::Pipeline;

 protected:
  at::Tensor exchange(int peer, const at::Tensor& sent, const at::Tensor& room) override {
    Pipeline::exchange(peer, sent, {});
    return Pipeline::exchange(peer, {}, room);
  }
};

}  // namespace

Faults pipeline_faults() {
  return {
      {"divided-at-every-stage", replacing(&Parts::pipeline, make<DividesAtEveryStage>)},
      {"divided-after-every-call", train_with_scaling_schedule},
      {"all-send-first", replacing(&Parts::pipeline, make<AlwaysSendsFirst>)},
  };
}

}  // namespace reference::faults
