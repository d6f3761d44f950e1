#include "harness/oracle/torch_oracle.h"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

#include "harness/rank/workload/models.h"
#include "harness/rank/workload/samples.h"

namespace rankcheck {
namespace {

Values to_values(const at::Tensor& tensor) {
  const at::Tensor wide = tensor.detach().to(at::kDouble).contiguous();
  const auto* first = wide.const_data_ptr<double>();
  return {first, first + wide.numel()};
}

void note(std::map<std::int64_t, double>& by_sample, const Ids& ids, const at::Tensor& column) {
  const Values values = to_values(column);
  for (std::size_t row = 0; row < ids.size(); ++row) by_sample[ids[row]] = values[row];
}

at::ScalarType weight_type(Precision precision) {
  if (precision == Precision::fp16_weights) return at::kHalf;
  return precision == Precision::bf16_weights ? at::kBFloat16 : at::kFloat;
}

}  // namespace

TorchOracle::TorchOracle(const Job& job, const Inputs& inputs, ThreadPool& pool)
    : model_(job.model),
      precision_(job.precision),
      samples_(samples_of(inputs, 0, inputs.targets.shape.at(0))),
      pool_(pool) {
  for (const auto& [name, weight] : inputs.weights) shapes_[name] = weight.shape;
}

NamedTensors TorchOracle::load(const NamedValues& weights, Arithmetic arithmetic) const {
  const at::ScalarType type =
      arithmetic == Arithmetic::exact ? at::kDouble : weight_type(precision_);
  NamedTensors tensors;
  for (const auto& [name, shape] : shapes_) {
    tensors.insert(
        name, at::tensor(weights.at(name)).view(shape).to(type).requires_grad_(!is_buffer(name)));
  }
  return tensors;
}

at::Tensor TorchOracle::forward(const NamedTensors& weights, const WeightedBatch& part,
                                Arithmetic arithmetic, Pass& pass) const {
  const bool autocasts = arithmetic == Arithmetic::rounded &&
                         (precision_ == Precision::fp16 || precision_ == Precision::bf16);
  at::autocast::set_autocast_dtype(at::kCPU,
                                   precision_ == Precision::fp16 ? at::kHalf : at::kBFloat16);
  at::autocast::set_autocast_enabled(at::kCPU, autocasts);
  const auto leave_autocast = c10::make_scope_exit([] {
    at::autocast::set_autocast_enabled(at::kCPU, false);
    at::autocast::clear_cache();
  });

  const Ids& ids = part.ids;
  Samples batch = samples_.select(ids);
  if (!part.inputs.empty()) batch.inputs = at::tensor(part.inputs).view_as(batch.inputs);
  CallSettings settings{.training = at::GradMode::is_enabled()};
  if (!part.dropout.empty()) settings.dropout = at::tensor(part.dropout).view({batch.size(), -1});
  const at::Tensor logits = compute_logits(model_, batch.inputs, weights, settings);
  const at::Tensor losses =
      target_losses(model_, logits, batch.targets).view({batch.size(), -1}).sum(1);
  note(pass.losses, ids, losses);
  if (model_.architecture == Architecture::mlp) {
    note(pass.scores, ids, logits.detach().diff());
  }
  return losses.sum() / batch.target_count();
}

Pass TorchOracle::train(const NamedValues& weights, const std::vector<Share>& shares,
                        Arithmetic arithmetic) const {
  Pass pass;
  const NamedTensors tensors = load(weights, arithmetic);
  std::map<std::string, at::Tensor> means;
  for (const Share& share : shares) {
    for (const WeightedBatch& batch : share) {
      (forward(tensors, batch, arithmetic, pass) * batch.weight).backward();
    }
    for (const auto& tensor : tensors) {
      const at::Tensor gradient = std::exchange(tensor->mutable_grad(), at::Tensor());
      if (!gradient.defined()) continue;
      const at::Tensor part = gradient / static_cast<double>(shares.size());
      at::Tensor& mean = means[tensor.key()];
      mean = mean.defined() ? mean + part : part;
    }
  }
  for (const auto& [name, mean] : means) pass.gradient[name] = to_values(mean);
  for (const auto& tensor : tensors) {
    if (is_buffer(tensor.key())) pass.buffers[tensor.key()] = to_values(tensor.value());
  }
  return pass;
}

Pass TorchOracle::evaluate(const NamedValues& weights, const Ids& ids,
                           Arithmetic arithmetic) const {
  const at::NoGradGuard no_gradients;
  Pass pass;
  forward(load(weights, arithmetic), {ids}, arithmetic, pass);
  return pass;
}

void TorchOracle::for_each(int count, const std::function<void(int)>& task) const {
  pool_.for_each(count, task);
}

}  // namespace rankcheck
