#include "harness/rank/probe/model.h"

#include <ATen/ATen.h>

#include <limits>

#include "harness/rank/probe/disruptor.h"
#include "harness/rank/workload/models.h"
#include "harness/rank/workload/samples.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// A zero whose backward pass puts an infinity in the first element of `weight`'s gradient. Only
/// one, so that of several shards only one has it.
at::Tensor infectious_zero(const at::Tensor& weight) {
  const at::Tensor element = weight.flatten()[0];
  const at::Tensor zero = element - element.detach();
  zero.register_hook([](const at::Tensor& gradient) {
    return at::full_like(gradient, std::numeric_limits<double>::infinity());
  });
  return zero;
}

/// For each sample and hidden unit, 0 or 2: exact in every precision.
at::Tensor draw_dropout(std::int64_t samples, const at::Tensor& bias) {
  const at::Tensor ones = at::ones({samples, bias.size(0)}, bias.options().dtype(at::kFloat));
  return at::dropout(ones, 0.5, /*train=*/true);
}

class ObservedModel final : public Model {
 public:
  ObservedModel(const Job& job, const Inputs& inputs, Probe& probe)
      : spec_(job.model), records_inputs_(job.data.augment), probe_(probe) {
    for (const auto& [name, weight] : inputs.weights) {
      const std::size_t dot = name.rfind('.');
      Module& owner = layer(name.substr(0, dot));
      if (is_buffer(name)) {
        owner.register_buffer(name.substr(dot + 1), to_tensor(weight));
      } else {
        owner.register_parameter(name.substr(dot + 1), to_tensor(weight));
      }
    }
  }

  ModelOutput forward(const Samples& batch, const NamedTensors& weights) override {
    TORCH_CHECK(batch.size() > 0, "the model was given an empty batch");
    const bool training = is_training() && at::GradMode::is_enabled();
    Json seen = Json::object();
    NamedTensors state = weights;
    const NamedTensors buffers = named_buffers();
    for (const auto& buffer : buffers) {
      state.insert(buffer.key(), buffer.value());
      seen["buffers"].push_back({{"name", buffer.key()}, {"before", probe_.capture(*buffer)}});
    }

    CallSettings settings{.training = is_training(), .pool = pool_};
    if (spec_.dropout && is_training()) {
      settings.dropout = draw_dropout(batch.size(), weights["hidden.bias"]);
      seen["dropout"] = probe_.capture(settings.dropout);
    }
    at::Tensor logits = compute_logits(spec_, batch.inputs, state, settings);
    if (training && take_infinity()) logits = logits + infectious_zero(*weights.back());
    const at::Tensor target_count = batch.targets.ne(kPaddingTarget).sum();
    ModelOutput output{target_losses(spec_, logits, batch.targets).sum() / target_count, logits};

    for (std::size_t i = 0; i < buffers.size(); ++i) {
      seen["buffers"][i]["after"] = probe_.capture(*buffers[i]);
    }
    if (training && records_inputs_) seen["inputs"] = probe_.capture(batch.inputs);
    probe_.record_forward(batch, *weights.front(), output, training, seen);
    return output;
  }

  void synchronize_batch_norm(PoolStatistics pool) override { pool_ = std::move(pool); }

 private:
  /// `path` is such as "blocks.0.query".
  torch::nn::Module& layer(const std::string& path) {
    Module* module = this;
    for (const std::string& name : split(path, '.')) {
      if (!module->named_children().contains(name)) {
        module->register_module(name, std::make_shared<Module>(name));
      }
      module = module->named_children()[name].get();
    }
    return *module;
  }

  ModelSpec spec_;
  bool records_inputs_;
  Probe& probe_;
  PoolStatistics pool_;
};

}  // namespace

std::shared_ptr<Model> make_observed_model(const Job& job, const Inputs& inputs, Probe& probe) {
  return std::make_shared<ObservedModel>(job, inputs, probe);
}

}  // namespace rankcheck
