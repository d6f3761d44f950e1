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
  BroadcastsBuffers(const rankcheck::Model& model, const World& world,
                    std::unique_ptr<Reducer> reducer)
      : DistributedDataParallel(model, world, std::move(reducer)),
        buffers_(model.buffers()),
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
  Parts parts;
  parts.sampler = make<ValidatesOnRankZero>;
  parts.distributed = make<BroadcastsBuffers>;
  train(session, parts);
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

/// The metric's sums are buffers of the model, so DDP's broadcast overwrites them with rank 0's.
class KeepsMetricsInBuffers : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  void add_batch(Strategy& strategy, const Step& step, const Samples& batch,
                 const Metrics& metrics) const override {
    Metric& loss = *metrics.at("val_loss");
    loss.set_state(world().broadcast(loss.state()));
    Evaluator::add_batch(strategy, step, batch, metrics);
  }
};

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
      {"sums-in-buffers", replacing(&Parts::evaluator, make<KeepsMetricsInBuffers>)},
      {"own-count-for-all", replacing(&Parts::statistics, make<AssumesEqualCounts>)},
      {"statistics-not-pooled", replacing(&Parts::statistics, make<KeepsOwnStatistics>)},
      {"broadcast-in-validation", replacing(&Parts::distributed, make<BroadcastsBuffers>)},
  };
}

}  // namespace reference::faults
