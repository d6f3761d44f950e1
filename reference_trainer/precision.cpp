#include "reference_trainer/precision.h"

#include <ATen/autocast_mode.h>
#include <torch/utils.h>

#include "reference_trainer/flat.h"

namespace reference {
namespace {

using rankcheck::Precision;

at::ScalarType half_dtype(Precision precision) {
  const bool is_bf16 = precision == Precision::bf16 || precision == Precision::bf16_weights;
  return is_bf16 ? at::kBFloat16 : at::kHalf;
}

/// Data parallelism never compares weights. Replicas stay equal only because they start equal and
/// apply equal updates.
void adopt_main_ranks_values(const std::vector<at::Tensor>& parameters, const World& world) {
  const std::vector<at::Tensor> values =
      unflatten(world.broadcast(flatten(parameters)), parameters);
  for (std::size_t i = 0; i < parameters.size(); ++i) parameters[i].copy_(values[i]);
}

}  // namespace

Autocast::Autocast(at::DeviceType device_type, Precision precision)
    : device_type_(device_type),
      was_enabled_(at::autocast::is_autocast_enabled(device_type)),
      previous_dtype_(at::autocast::get_autocast_dtype(device_type)) {
  const bool enabled = precision == Precision::fp16 || precision == Precision::bf16;
  at::autocast::set_autocast_enabled(device_type_, enabled);
  at::autocast::set_autocast_dtype(device_type_, half_dtype(precision));
}

Autocast::~Autocast() {
  // The cache holds 16-bit copies of the weights, which the next update makes stale.
  at::autocast::clear_cache();
  at::autocast::set_autocast_enabled(device_type_, was_enabled_);
  at::autocast::set_autocast_dtype(device_type_, previous_dtype_);
}

Weights::Weights(rankcheck::Model& model, const rankcheck::Job& job, const World& world) {
  const torch::NoGradGuard no_grad;
  model.to(world.device());
  adopt_main_ranks_values(model.parameters(), world);
  masters_ = model.named_parameters();
  if (job.has_master_weights()) {
    // Copy first and cast second, or the masters would start out rounded.
    for (const auto& master : model.named_parameters()) replace_master(master.key(), *master);
    model.to(half_dtype(job.precision));
  }
  parameters_ = model.named_parameters();
  buffers_ = model.named_buffers();
}

void Weights::replace_master(const std::string& name, const at::Tensor& values) {
  masters_[name] = values.detach().clone().requires_grad_();
}

void Weights::keep_only(const rankcheck::NamedTensors& parts) {
  const at::ScalarType dtype = parameters_.front()->scalar_type();
  masters_ = parameters_ = parts;
  for (const auto& part : parts) {
    replace_master(part.key(), part->contiguous());
    const at::Tensor& master = masters_[part.key()];
    parameters_[part.key()] =
        dtype == at::kFloat ? master : master.detach().to(dtype).requires_grad_();
  }
}

std::unique_ptr<torch::optim::Optimizer> Weights::make_algorithm(
    rankcheck::Session& session) const {
  return session.make_optimizer(masters_);
}

void Weights::pass_gradients_to_masters() {
  for (auto& parameter : parameters_) {
    const at::Tensor& master = masters_[parameter.key()];
    if (master.is_same(*parameter) || !parameter->grad().defined()) continue;
    master.mutable_grad() = parameter->grad().to(at::kFloat);
    parameter->mutable_grad().reset();
  }
}

void Weights::refresh_model() {
  const torch::NoGradGuard no_grad;
  for (auto& parameter : parameters_) parameter->copy_(masters_[parameter.key()]);
}

void Weights::freeze(const std::string& layer) {
  for (auto& parameter : parameters_) {
    if (!parameter.key().starts_with(layer + ".")) continue;
    parameter->set_requires_grad(false);
    masters_[parameter.key()].set_requires_grad(false);
  }
}

rankcheck::NamedTensors Weights::state() const {
  rankcheck::NamedTensors state;
  for (const auto& master : masters_) state.insert(master.key(), whole(master.key(), *master));
  state.update(buffers_);
  return state;
}

void Weights::load(const rankcheck::NamedTensors& state) {
  const torch::NoGradGuard no_grad;
  for (auto& master : masters_) master->copy_(own_part(master.key(), state[master.key()]));
  for (auto& buffer : buffers_) buffer->copy_(state[buffer.key()]);
  refresh_model();
}

}  // namespace reference
