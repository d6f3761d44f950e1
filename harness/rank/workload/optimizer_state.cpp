#include <ATen/ATen.h>
#include <rankcheck/optimizer_state.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

namespace rankcheck {

using torch::optim::AdamWParamState;
using torch::optim::SGDParamState;

NamedTensors optimizer_state(const torch::optim::Optimizer& optimizer,
                             const at::Tensor& parameter) {
  const auto found = optimizer.state().find(parameter.unsafeGetTensorImpl());
  if (found == optimizer.state().end()) return NamedTensors();
  if (const auto* sgd = dynamic_cast<const SGDParamState*>(found->second.get())) {
    return {{"momentum_buffer", sgd->momentum_buffer()}};
  }
  const auto& adamw = dynamic_cast<const AdamWParamState&>(*found->second);
  return {{"step", at::scalar_tensor(adamw.step(), at::kFloat)},
          {"exp_avg", adamw.exp_avg()},
          {"exp_avg_sq", adamw.exp_avg_sq()}};
}

void set_optimizer_state(torch::optim::Optimizer& optimizer, const at::Tensor& parameter,
                         const NamedTensors& state) {
  void* key = parameter.unsafeGetTensorImpl();
  const auto copy_of = [&](const std::string& name) {
    return state[name].to(parameter.device(), state[name].scalar_type(), /*non_blocking=*/false,
                          /*copy=*/true);
  };
  if (state.is_empty()) {
    optimizer.state().erase(key);
  } else if (dynamic_cast<const torch::optim::SGD*>(&optimizer) != nullptr) {
    auto sgd = std::make_unique<SGDParamState>();
    sgd->momentum_buffer(copy_of("momentum_buffer"));
    optimizer.state()[key] = std::move(sgd);
  } else {
    auto adamw = std::make_unique<AdamWParamState>();
    adamw->step(state["step"].item<std::int64_t>());
    adamw->exp_avg(copy_of("exp_avg"));
    adamw->exp_avg_sq(copy_of("exp_avg_sq"));
    optimizer.state()[key] = std::move(adamw);
  }
}

}  // namespace rankcheck
