#include "reference_trainer/strategy.h"

#include <ATen/ATen.h>
#include <ATen/ceil_div.h>
#include <c10/core/DeviceGuard.h>

#include <utility>

#include "reference_trainer/sampler.h"

namespace reference {

using rankcheck::NamedTensors;
using rankcheck::Samples;

Strategy::Strategy(const rankcheck::Model& model, const World& world)
    : weights_(model.named_parameters()), devices_(world.devices()) {}

c10::IValue Strategy::run(const Step& step, const Samples& batch) {
  return step(batch.to(devices_.front()), weights_);
}

c10::IValue DataParallel::run(const Step& step, const Samples& batch) {
  // A short batch may leave the last devices out. They must not run: a mean over nothing is NaN.
  const std::size_t rows_per_device = at::ceil_div<std::size_t>(batch.size(), devices().size());
  const std::vector<Rows> parts = cut(first_rows(batch.size()), rows_per_device);

  // One thread is enough: kernels are only queued here, and the devices then work side by side.
  std::vector<c10::IValue> outputs;
  std::vector<double> shares;
  for (std::size_t replica = 0; replica < parts.size(); ++replica) {
    const at::Device device = devices()[replica];
    const c10::DeviceGuard current_device(device);
    const Samples part = batch.select(parts[replica]);
    outputs.push_back(step(part.to(device), replicate(replica)));
    shares.push_back(static_cast<double>(part.target_count()) / batch.target_count());
  }
  return gather(outputs, shares);
}

NamedTensors DataParallel::replicate(std::size_t replica) const {
  NamedTensors copies = weights();
  for (auto& copy : copies) copy.value() = copy->to(devices()[replica]);
  return copies;
}

c10::IValue DataParallel::gather(const std::vector<c10::IValue>& outputs,
                                 const std::vector<double>& shares) const {
  const auto merge_each = [&](const auto& pick) {
    std::vector<at::Tensor> values;
    values.reserve(outputs.size());
    for (const c10::IValue& output : outputs) values.push_back(bring_home(pick(output)));
    return merge(values, shares);
  };
  if (outputs.front().isTensor()) return merge_each(loss_of);

  const Dictionary merged;
  for (const auto& entry : outputs.front().to<Dictionary>()) {
    const auto pick = [&](const c10::IValue& output) {
      return output.to<Dictionary>().at(entry.key());
    };
    merged.insert(entry.key(), merge_each(pick));
  }
  return merged;
}

at::Tensor DataParallel::merge(const std::vector<at::Tensor>& values,
                               const std::vector<double>& shares) const {
  if (values.front().dim() > 0) return at::cat(values);
  const at::Tensor means = at::stack(values);
  return (means * at::tensor(shares).to(means.options())).sum();
}

at::Tensor DataParallel::bring_home(const at::Tensor& value) const {
  return value.to(devices().front());
}

DistributedDataParallel::DistributedDataParallel(const rankcheck::Model& model, const World& world,
                                                 std::unique_ptr<Reducer> reducer)
    : Strategy(model, world), reducer_(std::move(reducer)) {}

}  // namespace reference
