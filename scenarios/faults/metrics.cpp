// The faults of the metrics family.
#include <ATen/ATen.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

/// Gathers the samples' losses batch by batch, and keeps only `remainder` of the last batch's. That
/// is how one gets rid of the samples with which a loader has filled that batch up.
class TrimmedLoss : public Metric {
 public:
  explicit TrimmedLoss(int remainder) : Metric({}), remainder_(remainder) {}

  void add(const rankcheck::Samples& batch, const rankcheck::ModelOutput& output) override {
    const at::Tensor targets = batch.targets.to(output.logits.device());
    batches_.push_back(
        at::cross_entropy_loss(output.logits.to(at::kFloat), targets, {}, at::Reduction::None));
  }

  [[nodiscard]] at::Tensor pooled(const World& world) const override {
    std::vector<at::Tensor> gathered = batches_;
    for (at::Tensor& losses : gathered) losses = world.all_gather_uneven(losses);
    if (remainder_ > 0) gathered.back() = gathered.back().slice(0, 0, remainder_);
    return at::cat(gathered);
  }

  [[nodiscard]] at::Tensor value_of(const at::Tensor& state) const override { return state.mean(); }

 private:
  int remainder_;
  std::vector<at::Tensor> batches_;
};

/// Takes the remainder from the size of the data set, without asking whether the loader dropped it.
class AssumesPadding : public Evaluator {
 public:
  AssumesPadding(const rankcheck::Job& job, const World& world)
      : Evaluator(job, world),
        remainder_(job.validation_samples() % (job.data.batch_size * job.ranks)) {}

 protected:
  [[nodiscard]] Metrics make_metrics() const override {
    Metrics metrics = Evaluator::make_metrics();
    metrics["val_loss"] = std::make_unique<TrimmedLoss>(remainder_);
    return metrics;
  }

 private:
  int remainder_;
};

/// Walks a dictionary that remembers the order in which this rank filled it.
class PoolsAsLogged : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  [[nodiscard]] std::vector<std::string> pooling_order(
      std::vector<std::string> logged) const override {
    return logged;
  }
};

/// Validates with the sampler that is meant for training, which starts over until the shards are
/// of one length.
class PadsValidation : public Sampler {
 public:
  using Sampler::Sampler;

  [[nodiscard]] std::vector<Rows> validation_batches() const override {
    Rows rows = first_rows(job().validated_samples());
    for (std::size_t row = 0; rows.size() % job().processes() != 0; ++row)
      rows.push_back(rows[row]);
    return local_batches(rows);
  }
};

/// Keeps a mean and a count, and merges the ranks' two at a time, by the usual formula.
class MergedMean : public MeanLoss {
 public:
  using MeanLoss::MeanLoss;

  [[nodiscard]] at::Tensor pooled(const World& world) const override {
    const at::Tensor own = at::stack({value().nan_to_num(), state()[1]});
    const std::vector<at::Tensor> all = world.all_gather(own).flip(0).unbind();
    at::Tensor mean = all[0][0];
    at::Tensor count = all[0][1];
    for (const at::Tensor& next : std::span(all).subspan(1)) {
      mean = ((mean * count) + (next[0] * next[1])) / (count + next[1]);
      count = count + next[1];
    }
    return at::stack({mean * count, count});
  }
};

/// All-reduces the very tensors in which the metric accumulates.
class PoolsInPlace : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  [[nodiscard]] at::Tensor reduce(Metric& metric) const override {
    metric.set_state(metric.pooled(world()));
    return metric.value();
  }
};

}  // namespace

Faults metric_faults() {
  return {
      {"trim-without-padding", replacing(&Parts::evaluator, make<AssumesPadding>)},
      {"pooled-as-logged", replacing(&Parts::evaluator, make<PoolsAsLogged>)},
      {"padding-counted", replacing(&Parts::sampler, make<PadsValidation>)},
      {"merge-of-two-empty", replacing(&Parts::evaluator, make<WithLossMetric<MergedMean>>)},
      {"pooled-in-place", replacing(&Parts::evaluator, make<PoolsInPlace>)},
  };
}

}  // namespace reference::faults
