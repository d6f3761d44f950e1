#include "reference_trainer/optimizer.h"

#include <rankcheck/optimizer_state.h>

#include <utility>

#include "reference_trainer/flat.h"

namespace reference {

double scheduled_rate(const rankcheck::Job& job, int update) {
  const double peak = job.optimizer.learning_rate;
  const int warmup = job.schedule.warmup_steps;
  const int total = job.total_steps();
  if (update < warmup) return peak * (update + 1) / (warmup + 1);
  if (job.schedule.decay == rankcheck::Decay::constant) return peak;
  return update < total ? peak * (total - update) / (total - warmup) : 0;
}

Optimizer::Optimizer(rankcheck::Job job, const Weights& weights,
                     std::unique_ptr<torch::optim::Optimizer> algorithm)
    : job_(std::move(job)), weights_(weights), algorithm_(std::move(algorithm)) {
  advance_schedule(0);
}

std::vector<at::Tensor> Optimizer::gradients() const {
  std::vector<at::Tensor> gradients;
  for (const auto& parameter : weights_.masters()) {
    if (parameter->grad().defined()) gradients.push_back(parameter->grad());
  }
  return gradients;
}

void Optimizer::update() {
  clip();
  algorithm_->step();
  advance_schedule(1);
}

void Optimizer::clip() {
  if (!job_.clip_norm) return;
  const at::Tensor factor = clipping_factor();
  for (const at::Tensor& gradient : gradients()) gradient.mul_(factor);
}

at::Tensor Optimizer::clipping_factor() const {
  std::vector<at::Tensor> counted = {
      weights_.masters().front()->new_zeros({1})};  // There may be no other.
  for (const auto& master : weights_.masters()) {
    if (master->grad().defined() && weights_.counts_in_norm(master.key()))
      counted.push_back(master->grad());
  }
  const at::Tensor norm = weights_.sum_over_shards(flatten(counted).square().sum()).sqrt();
  return (job_.clip_norm.value() / (norm + 1e-6)).clamp_max(1);
}

void Optimizer::clear_gradients() {
  // `zero_grad` detaches in place, which LibTorch refuses for a gradient that views a bucket.
  for (const auto& parameter : weights_.masters()) parameter->mutable_grad().reset();
}

Optimizer::State Optimizer::state() const {
  State state{.updates = updates_, .moments = {}};
  for (const auto& parameter : weights_.masters()) {
    rankcheck::NamedTensors moments = rankcheck::optimizer_state(*algorithm_, parameter.value());
    for (auto& moment : moments) {  // A step count has no dimension, and is not split.
      if (moment->dim() > 0) moment.value() = weights_.whole(parameter.key(), *moment);
    }
    if (!moments.is_empty()) state.moments.emplace(parameter.key(), std::move(moments));
  }
  return state;
}

void Optimizer::load(const State& state) {
  for (const auto& [name, saved] : state.moments) {
    if (!weights_.masters().contains(name)) continue;  // It is another pipeline stage's.
    rankcheck::NamedTensors moments = saved;
    for (auto& moment : moments) {
      if (moment->dim() > 0) moment.value() = weights_.own_part(name, *moment);
    }
    rankcheck::set_optimizer_state(*algorithm_, weights_.masters()[name], moments);
  }
  advance_schedule(state.updates - updates_);
}

void Optimizer::advance_schedule(int updates) {
  updates_ += updates;
  for (auto& group : algorithm_->param_groups()) {
    group.options().set_lr(scheduled_rate(job_, updates_));
  }
}

}  // namespace reference
