#include "harness/checks/reference/optimizers.h"

#include <cmath>

namespace rankcheck {
namespace {

template <class Real>
void sgd(const OptimizerSpec& spec, Real rate, ParameterState& parameter, const Values& gradient) {
  Values* buffer = spec.momentum == 0 ? nullptr : &parameter.state["momentum_buffer"];
  if (buffer != nullptr) buffer->resize(gradient.size());
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    const auto weight = Real(parameter.weights.at(i));
    Real direction = Real(gradient[i]) + (Real(spec.weight_decay) * weight);
    if (buffer != nullptr) {
      direction += Real(spec.momentum) * Real((*buffer)[i]);
      (*buffer)[i] = direction;
    }
    parameter.weights[i] = weight - (rate * direction);
  }
}

template <class Real>
void adamw(const OptimizerSpec& spec, Real rate, ParameterState& parameter,
           const Values& gradient) {
  Values& means = parameter.state["exp_avg"];
  Values& squares = parameter.state["exp_avg_sq"];
  Values& step = parameter.state["step"];
  means.resize(gradient.size());
  squares.resize(gradient.size());
  step.resize(1);
  step[0] += 1;

  const auto beta1 = Real(spec.beta1);
  const auto beta2 = Real(spec.beta2);
  const Real correction1 = 1 - std::pow(beta1, Real(step[0]));
  const Real correction2 = 1 - std::pow(beta2, Real(step[0]));
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    const auto slope = Real(gradient[i]);
    const Real mean = (beta1 * Real(means[i])) + ((1 - beta1) * slope);
    const Real square = (beta2 * Real(squares[i])) + ((1 - beta2) * slope * slope);
    const Real direction =
        mean / correction1 / (std::sqrt(square / correction2) + Real(spec.epsilon));
    const Real decayed = Real(parameter.weights.at(i)) * (1 - (rate * Real(spec.weight_decay)));
    parameter.weights[i] = decayed - (rate * direction);
    means[i] = mean;
    squares[i] = square;
  }
}

template <class Real>
void update_as(const OptimizerSpec& spec, Real rate, ParameterState& parameter,
               const Values& gradient) {
  (spec.algorithm == Algorithm::sgd ? sgd<Real> : adamw<Real>)(spec, rate, parameter, gradient);
}

NamedValues values_of(const OptimizerState& state) {
  NamedValues values;
  for (const auto& [key, tensor] : state) values[key] = tensor.values();
  return values;
}

}  // namespace

ParameterState state_before(const ParameterStep& parameter) {
  return {parameter.before.values(), values_of(parameter.state_before)};
}

ParameterState state_after(const ParameterStep& parameter) {
  return {parameter.after.values(), values_of(parameter.state_after)};
}

double scheduled_learning_rate(const Job& job, int updates, Ramp ramp) {
  const int warmup = job.schedule.warmup_steps;
  const double peak = job.optimizer.learning_rate;
  if (updates < warmup) {
    return peak * (updates + (ramp == Ramp::from_zero ? 0 : 1)) /
           (warmup + (ramp == Ramp::between ? 1 : 0));
  }
  if (job.schedule.decay == Decay::constant) return peak;
  return peak * (job.total_steps() - updates) / (job.total_steps() - warmup);
}

ParameterState apply_update(const OptimizerSpec& spec, double learning_rate, ParameterState before,
                            const Values& gradient, Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::exact) {
    update_as<double>(spec, learning_rate, before, gradient);
  } else {
    update_as<float>(spec, static_cast<float>(learning_rate), before, gradient);
  }
  return before;
}

}  // namespace rankcheck
