// The faults of the hangs and buffers families.
#include <ATen/ATen.h>

#include <memory>
#include <utility>
#include <vector>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

using rankcheck::Samples;

/// As PyTorch's DDP: every forward pass through the wrapper begins with rank 0's buffers.
class BroadcastsBuffers : public DistributedDataParallel {
 public:
  /// `wrapped` is the model, or a module that holds it.
  BroadcastsBuffers(const rankcheck::Model& model, const World& world,
                    std::unique_ptr<Reducer> reducer, const torch::nn::Module* wrapped = nullptr)
      : DistributedDataParallel(model, world, std::move(reducer)),
        buffers_((wrapped != nullptr ? *wrapped : model).buffers()),
        world_(world) {}

  c10::IValue run(const Step& step, const Samples& batch) override {
    for (const at::Tensor& buffer : buffers_) buffer.copy_(world_.broadcast(buffer));
    return DistributedDataParallel::run(step, batch);
  }

 private:
  std::vector<at::Tensor> buffers_;
  World world_;
};

/// Rank 0 has the whole validation set, and the others none of it.
class ValidatesOnRankZero : public Sampler {
 public:
  using Sampler::Sampler;

  [[nodiscard]] std::vector<Rows> validation_batches() const override {
    return cut(first_rows(rank() == 0 ? job().validated_samples() : 0), job().data.batch_size);
  }
};

/// That would be sound with the bare model. Through the wrapper, it is not.
void train_with_evaluation_on_rank_zero(rankcheck::Session& session) {
  train(session, {.sampler = make<ValidatesOnRankZero>, .distributed = make<BroadcastsBuffers>});
}

/// Only the main rank prints the metrics, so only it asks for them.
class GathersOnMain : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  [[nodiscard]] at::Tensor reduce(Metric& metric) const override {
    return world().is_main() ? Evaluator::reduce(metric) : metric.value();
  }
};

/// Rank 0 logs one value more than the others, and each logged value is reduced.
class LogsOneMoreOnMain : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  [[nodiscard]] Metrics make_metrics() const override {
    Metrics metrics = Evaluator::make_metrics();
    if (world().is_main()) metrics["val_margin"] = std::make_unique<MeanScore>(world().device());
    return metrics;
  }
};

/// Has nothing to send, and concludes that it has nothing to do.
class SkipsEmptyGather : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  [[nodiscard]] at::Tensor reduce(Metric& metric) const override {
    return metric.state().numel() == 0 ? metric.value() : Evaluator::reduce(metric);
  }
};

/// `for batch in stream`: the epoch ends when this rank's own stream does.
class StopsWhenDry : public StreamLoader {
 public:
  using StreamLoader::StreamLoader;

  Window next() override {
    Window window = StreamLoader::next();
    window.ends_epoch = has_run_dry();
    return window;
  }
};

/// The loss metric's sum and count are in a module's buffer.
class KeepsMetricsInBuffers : public Evaluator {
 public:
  KeepsMetricsInBuffers(const rankcheck::Job& job, const World& world, at::Tensor buffer)
      : Evaluator(job, world), buffer_(std::move(buffer)) {}

 protected:
  [[nodiscard]] Metrics make_metrics() const override {
    Metrics metrics = Evaluator::make_metrics();
    metrics.at("val_loss")->set_state(buffer_.zero_());
    return metrics;
  }

 private:
  at::Tensor buffer_;
};

/// As under Lightning, one module holds both the model and the metric, and DDP wraps that.
void train_with_metrics_in_the_module(rankcheck::Session& session) {
  torch::nn::Module module;
  module.register_module("model", session.model());
  const at::Tensor sums =
      module.register_buffer("val_loss", MeanLoss(session.devices().front()).state());
  Parts parts;
  parts.distributed = [&](const rankcheck::Model& model, const World& world, auto reducer) {
    return std::make_unique<BroadcastsBuffers>(model, world, std::move(reducer), &module);
  };
  parts.evaluator = [&](const rankcheck::Job& job, const World& world) {
    return std::make_unique<KeepsMetricsInBuffers>(job, world, sums);
  };
  train(session, parts);
}

/// Takes every rank to have as many samples as this one.
class AssumesEqualCounts : public StatisticsPool {
 public:
  using StatisticsPool::StatisticsPool;

 protected:
  [[nodiscard]] at::Tensor counts(std::int64_t own) const override {
    return at::full({world().size()}, own, at::device(world().device()).dtype(at::kLong));
  }
};

/// The layer was never converted to its synchronised form.
class KeepsOwnStatistics : public StatisticsPool {
 public:
  using StatisticsPool::StatisticsPool;

  [[nodiscard]] rankcheck::Statistics pool(const rankcheck::Statistics& own) const override {
    return own;
  }
};

}  // namespace

Faults hang_and_buffer_faults() {
  return {
      {"wrapper-on-rank0", train_with_evaluation_on_rank_zero},
      {"gather-on-main", replacing(&Parts::evaluator, make<GathersOnMain>)},
      {"extra-key-on-main", replacing(&Parts::evaluator, make<LogsOneMoreOnMain>)},
      {"empty-rank-stays-away", replacing(&Parts::evaluator, make<SkipsEmptyGather>)},
      {"stops-when-dry", replacing(&Parts::stream, make<StopsWhenDry>)},
      {"sums-in-buffers", train_with_metrics_in_the_module},
      {"own-count-for-all", replacing(&Parts::statistics, make<AssumesEqualCounts>)},
      {"statistics-not-pooled", replacing(&Parts::statistics, make<KeepsOwnStatistics>)},
      {"broadcast-in-validation", replacing(&Parts::distributed, make<BroadcastsBuffers>)},
  };
}

}  // namespace reference::faults
