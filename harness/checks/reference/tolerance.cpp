#include "harness/checks/reference/tolerance.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace rankcheck {

double unit_roundoff(Precision precision) {
  switch (precision) {
    case Precision::fp16:
    case Precision::fp16_weights:
      return 0x1p-11;
    case Precision::bf16:
    case Precision::bf16_weights:
      return 0x1p-8;
    case Precision::fp32:
      break;
  }
  return 0x1p-24;
}

double dot(std::span<const double> a, std::span<const double> b) {
  if (a.size() != b.size()) return std::nan("");
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double norm(std::span<const double> values) { return std::sqrt(dot(values, values)); }

double norm(const NamedValues& tensors) {
  double squares = 0;
  for (const auto& [name, values] : tensors) squares += dot(values, values);
  return std::sqrt(squares);
}

double distance(std::span<const double> observed, std::span<const double> expected, double factor) {
  if (observed.size() != expected.size()) return std::numeric_limits<double>::infinity();
  double squares = 0;
  for (std::size_t i = 0; i < observed.size(); ++i) {
    const double error = observed[i] - (factor * expected[i]);
    squares += error * error;
  }
  return std::sqrt(squares);
}

double distance(const NamedValues& observed, const NamedValues& expected) {
  double total = 0;
  for (const auto& [name, values] : expected) {
    const auto own = observed.find(name);
    total = std::hypot(total, own == observed.end() ? norm(values) : distance(own->second, values));
  }
  return total;
}

double root_mean_square(std::span<const double> values) {
  return values.empty() ? 0 : norm(values) / std::sqrt(static_cast<double>(values.size()));
}

bool all_finite(std::span<const double> values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

bool all_finite(const NamedValues& tensors) {
  return std::ranges::all_of(tensors, [](const auto& entry) { return all_finite(entry.second); });
}

void multiply(NamedValues& tensors, double factor) {
  for (auto& [name, values] : tensors) {
    for (double& value : values) value *= factor;
  }
}

}  // namespace rankcheck
