// The faults of non-scalar-dp-loss.
#include <ATen/ATen.h>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

/// Gathers as `nn.DataParallel` does, turning the replicas' scalars into a vector. The reduction
/// that should follow is only applied to a training step that returned a bare tensor.
class GathersVector : public DataParallel {
 public:
  using DataParallel::DataParallel;

 protected:
  [[nodiscard]] c10::IValue gather(const std::vector<c10::IValue>& outputs,
                                   const std::vector<double>& shares) const override {
    const bool training = loss_of(outputs.front()).requires_grad();
    if (outputs.front().isTensor() || !training) return DataParallel::gather(outputs, shares);

    std::vector<at::Tensor> losses;
    losses.reserve(outputs.size());
    for (const c10::IValue& output : outputs) losses.push_back(bring_home(loss_of(output)));
    const Dictionary gathered;
    gathered.insert("loss", at::stack(losses));
    return gathered;
  }
};

/// Fetches what backward needs. Values that are only logged stay where their replica made them.
class LeavesLogsBehind : public DataParallel {
 public:
  using DataParallel::DataParallel;

 protected:
  [[nodiscard]] at::Tensor bring_home(const at::Tensor& value) const override {
    return value.requires_grad() ? DataParallel::bring_home(value) : value;
  }
};

/// The workaround that silences the crash: `loss.sum()` at the end of the training step.
class SumsReplicas : public DataParallel {
 public:
  using DataParallel::DataParallel;

 protected:
  [[nodiscard]] at::Tensor merge(const std::vector<at::Tensor>& values,
                                 const std::vector<double>& shares) const override {
    const bool is_training_loss = values.front().requires_grad();
    return is_training_loss ? at::stack(values).sum() : DataParallel::merge(values, shares);
  }
};

}  // namespace

Faults non_scalar_dp_loss_faults() {
  return {
      {"gathered-vector", replacing(&Parts::data_parallel, make<GathersVector>)},
      {"scattered-logs", replacing(&Parts::data_parallel, make<LeavesLogsBehind>)},
      {"summed-replicas", replacing(&Parts::data_parallel, make<SumsReplicas>)},
  };
}

}  // namespace reference::faults
