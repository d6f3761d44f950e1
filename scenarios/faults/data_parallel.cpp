// The faults of the data-parallel family.
#include <ATen/ATen.h>

#include <memory>
#include <vector>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

/// Reduces the replicas' losses for backward. In validation they stay a vector.
class ReducesOnlyInTraining : public DataParallel {
 public:
  using DataParallel::DataParallel;

 protected:
  [[nodiscard]] at::Tensor merge(const std::vector<at::Tensor>& values,
                                 const std::vector<double>& shares) const override {
    const bool is_validation_loss = values.front().dim() == 0 && !values.front().requires_grad();
    return is_validation_loss ? at::stack(values) : DataParallel::merge(values, shares);
  }
};

/// What most users write at the end of validation: `torch.stack(losses).mean()`.
class StackedLoss : public MeanLoss {
 public:
  using MeanLoss::MeanLoss;

  void add(const rankcheck::Samples& /*batch*/, const rankcheck::ModelOutput& output) override {
    losses_.push_back(output.loss);
  }
  [[nodiscard]] at::Tensor value_of(const at::Tensor& /*state*/) const override {
    return at::stack(losses_).mean();
  }

 private:
  std::vector<at::Tensor> losses_;
};

void train_with_unreduced_validation(rankcheck::Session& session) {
  train(session, {.data_parallel = make<ReducesOnlyInTraining>,
                  .evaluator = make<WithLossMetric<StackedLoss>>});
}

/// The table of positions is an argument of `forward`, and every tensor among those is scattered.
class ScattersEveryArgument : public DataParallel {
 public:
  using DataParallel::DataParallel;

 protected:
  [[nodiscard]] rankcheck::NamedTensors replicate(std::size_t replica) const override {
    rankcheck::NamedTensors copies = DataParallel::replicate(replica);
    at::Tensor& table = copies["position.weight"];
    table = table.tensor_split(std::ssize(devices()))[replica];
    return copies;
  }
};

/// Each replica has divided by the whole batch's targets, so their losses add up to the right one.
/// The `loss.mean()` that follows every gather divides again.
class AveragesShares : public DataParallel {
 public:
  using DataParallel::DataParallel;

 protected:
  [[nodiscard]] at::Tensor merge(const std::vector<at::Tensor>& values,
                                 const std::vector<double>& shares) const override {
    if (!values.front().requires_grad()) return DataParallel::merge(values, shares);
    const at::Tensor means = at::stack(values);
    return (means * at::tensor(shares).to(means.options())).mean();
  }
};

}  // namespace

Faults data_parallel_faults() {
  return {
      {"unreduced-validation", train_with_unreduced_validation},
      {"table-split-like-a-batch", replacing(&Parts::data_parallel, make<ScattersEveryArgument>)},
      {"averaged-shares", replacing(&Parts::data_parallel, make<AveragesShares>)},
  };
}

}  // namespace reference::faults
