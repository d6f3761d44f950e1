#include "harness/checks/reference/expected_gradient.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "harness/checks/reference/tolerance.h"

namespace rankcheck {

bool Miss::is_worse_than(const Miss& other) const {
  if (other.tensor.empty()) return true;
  if (is_excessive() != other.is_excessive()) return is_excessive();
  return error * other.tolerance > other.error * tolerance;
}

double ExpectedGradient::tolerance_of(const std::string& name) const {
  return kMargin * (rounding_errors.at(name) + noise);
}

Miss ExpectedGradient::worst_miss(const NamedValues& observed, const NamedValues& target,
                                  double factor) const {
  Miss worst;
  const double size = std::abs(factor) * norm(target) / norm(gradient);
  for (const std::string& name : std::views::keys(gradient)) {
    const Values zeros(gradient.at(name).size());
    const auto part_of = [&](const NamedValues& all) -> const Values& {
      return all.contains(name) ? all.at(name) : zeros;
    };
    const Miss miss{name, distance(part_of(observed), part_of(target), factor),
                    tolerance_of(name) * (std::isfinite(size) ? size : 1)};
    if (miss.is_worse_than(worst)) worst = miss;
  }
  return worst;
}

std::vector<ExpectedGradient> expect_gradients(const Replay& replay, const Job& job) {
  std::vector<ExpectedGradient> all;
  Values errors;
  for (int index = 0; index < std::ssize(replay.steps()); ++index) {
    const StepReplay& step = replay.steps()[index];
    if (step.exact.gradient.empty()) continue;
    ExpectedGradient& expected = all.emplace_back();
    expected.step = index;
    expected.gradient = clipped(step.exact.gradient, job);
    const NamedValues rounded = clipped(step.rounded.gradient, job);
    expected.rounding_factor = fit_factor(rounded, expected.gradient);
    double& error = errors.emplace_back();
    for (const auto& [name, values] : expected.gradient) {
      expected.rounding_errors[name] = distance(rounded.at(name), values);
      error = std::hypot(error, expected.rounding_errors[name]);
    }
  }
  const double usual_error = root_mean_square(errors);
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i].noise =
        std::max({errors[i], usual_error, unit_roundoff(job.precision) * norm(all[i].gradient)});
  }
  return all;
}

NamedValues consumed_gradient(const Step& step) {
  NamedValues gradient;
  for (const ParameterStep& parameter : step.parameters) {
    if (parameter.gradient) gradient[parameter.name] = parameter.gradient->values();
  }
  return gradient;
}

NamedValues clipped(NamedValues gradient, const Job& job) {
  if (job.clip_norm) multiply(gradient, std::min(1.0, *job.clip_norm / (norm(gradient) + 1e-6)));
  return gradient;
}

double fit_factor(const NamedValues& observed, const NamedValues& expected) {
  double product = 0;
  for (const auto& [name, values] : expected) {
    if (observed.contains(name)) product += dot(observed.at(name), values);
  }
  return product / std::pow(norm(expected), 2);
}

}  // namespace rankcheck
