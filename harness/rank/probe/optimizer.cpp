#include "harness/rank/probe/optimizer.h"

#include <rankcheck/optimizer_state.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

namespace rankcheck {

template <class Base>
class ObservedOptimizer final : public Base {
 public:
  template <class Options>
  ObservedOptimizer(StepRecorder& recorder, const Options& options)
      : Base(recorder.parameters_.values(), options), recorder_(recorder) {
    recorder_.optimizer_ = this;
  }
  ~ObservedOptimizer() override {
    if (recorder_.optimizer_ == this) recorder_.optimizer_ = nullptr;
  }

  at::Tensor step(torch::optim::Optimizer::LossClosure closure) override {
    at::Tensor loss;
    if (closure) {  // It makes the gradients, so it runs before they are recorded.
      const at::AutoGradMode with_gradients(true);
      loss = closure();
    }
    recorder_.record_step([this] { Base::step(); });
    return loss;
  }

 private:
  StepRecorder& recorder_;
};

std::unique_ptr<torch::optim::Optimizer> StepRecorder::make_optimizer(
    const OptimizerSpec& spec, const NamedTensors& parameters) {
  parameters_ = parameters;
  shard_places_.clear();
  if (spec.algorithm == Algorithm::sgd) {
    return std::make_unique<ObservedOptimizer<torch::optim::SGD>>(
        *this, torch::optim::SGDOptions(spec.learning_rate)
                   .momentum(spec.momentum)
                   .weight_decay(spec.weight_decay));
  }
  return std::make_unique<ObservedOptimizer<torch::optim::AdamW>>(
      *this, torch::optim::AdamWOptions(spec.learning_rate)
                 .betas({spec.beta1, spec.beta2})
                 .eps(spec.epsilon)
                 .weight_decay(spec.weight_decay));
}

std::unique_ptr<torch::optim::Optimizer> StepRecorder::make_optimizer(
    const OptimizerSpec& spec, const std::vector<Shard>& shards) {
  NamedTensors parameters;
  for (const Shard& shard : shards) parameters.insert(shard.name, shard.values);
  auto optimizer = make_optimizer(spec, parameters);
  for (const Shard& shard : shards) {
    shard_places_[shard.name] = {
        {"whole", shard.whole}, {"offsets", shard.offsets}, {"holders", shard.holders}};
  }
  return optimizer;
}

void StepRecorder::record_loss_scale(double scale, bool overflowed) {
  TORCH_CHECK(optimizer_ != nullptr, "report_loss_scale needs an optimizer from make_optimizer");
  loss_scale_ = scale;
  if (overflowed) record_step(nullptr);
}

Json StepRecorder::capture(const std::string& name, const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  Json entry = probe_.capture(tensor);
  const auto place = shard_places_.find(name);
  if (place != shard_places_.end() && tensor.dim() > 0) entry["shard"] = place->second;
  return entry;
}

Json StepRecorder::capture_state(const std::string& name) {
  Json state = roomy_object();
  for (const auto& entry : optimizer_state(*optimizer_, parameters_[name])) {
    state[entry.key()] = capture(name, entry.value());
  }
  return state;
}

void StepRecorder::record_step(const std::function<void()>& update) {
  Json entries = Json::array();
  for (const auto& parameter : parameters_) {
    const std::string& name = parameter.key();
    Json& entry = entries.emplace_back(roomy_object());
    entry["name"] = name;
    entry["before"] = capture(name, *parameter);
    entry["gradient"] = capture(name, parameter->grad());
    entry["state_before"] = capture_state(name);
  }
  if (update) update();
  for (Json& entry : entries) {
    const auto name = entry.at("name").get<std::string>();
    entry["after"] = capture(name, parameters_[name]);
    entry["state_after"] = capture_state(name);
  }
  probe_.record("step", {{"skipped", !update},
                         {"learning_rate", optimizer_->param_groups().at(0).options().get_lr()},
                         {"loss_scale", std::exchange(loss_scale_, std::nullopt)},
                         {"parameters", std::move(entries)}});
}

}  // namespace rankcheck
