#include "harness/rank/hardware/workloads.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "harness/checks/reference/tolerance.h"
#include "harness/rank/hardware/patterns.h"
#include "harness/rank/workload/models.h"

namespace rankcheck::validate {
namespace {

constexpr double kFloatEpsilon = std::numeric_limits<float>::epsilon();

/// Draws integers alone, since CPUs of different kinds draw different normal numbers.
class Dice {
 public:
  at::Tensor integers(std::int64_t lowest, std::int64_t highest, at::IntArrayRef shape) {
    return at::randint(lowest, highest + 1, shape, generator_, at::kLong);
  }

  /// From -1 to 1, in float32.
  at::Tensor fractions(at::IntArrayRef shape) {
    constexpr std::int64_t kSteps = 1 << 24;
    return integers(-kSteps, kSteps, shape).to(at::kFloat).div_(kSteps);
  }

 private:
  at::Generator generator_ = at::detail::createCPUGenerator();
};

double epsilon_of(at::ScalarType dtype) {
  if (dtype == at::kFloat) return kFloatEpsilon;
  return dtype == at::kHalf ? 0x1p-10 : 0x1p-7;
}

at::Tensor repeat_rows(const at::Tensor& rows, std::int64_t count) {
  return rows.repeat({(count + rows.size(0) - 1) / rows.size(0), 1}).narrow(0, 0, count);
}

/// JSON has no NaN and no infinity.
double finite(double error) {
  return std::isfinite(error) ? error : std::numeric_limits<double>::max();
}

/// Returns the last gradients, and the weights that follow from them.
at::Tensor train(const NamedTensors& initial, const at::Tensor& tokens, const at::Tensor& targets,
                 at::TensorOptions options) {
  constexpr int kSteps = 3;
  constexpr double kLearningRate = 0.125;
  NamedTensors weights;
  for (const auto& each : initial) weights.insert(each.key(), each.value().to(options));
  std::vector<at::Tensor> results;
  for (int step = 0; step < kSteps; ++step) {
    for (auto& each : weights) each.value() = each.value().detach().requires_grad_();
    const at::Tensor logits = compute_logits({.architecture = Architecture::language},
                                             tokens.to(options.device()), weights, {});
    target_losses({}, logits, targets.to(options.device())).mean().backward();
    results.clear();
    for (auto& each : weights) {
      const at::Tensor gradient = each.value().grad();
      each.value() = each.value().detach().sub(gradient, kLearningRate);
      results.insert(results.end(), {gradient.flatten(), each.value().flatten()});
    }
  }
  return at::cat(results);
}

}  // namespace

Workload matrix_product(const std::string& dtype, Entries entries, int size, c10::Device device) {
  // The left factor repeats its rows, which leaves the oracle little to compute.
  constexpr std::int64_t kDistinctRows = 127;
  const at::ScalarType type = dtype_named(dtype);
  const bool is_exact = entries == Entries::integers;
  Dice dice;
  const auto draw = [&](std::int64_t rows) {
    const std::int64_t most = type == at::kFloat ? 32 : 1;  // For sums of up to 16,384 products.
    return (is_exact ? dice.integers(-most, most, {rows, size}) : dice.fractions({rows, size}))
        .to(type);
  };
  const at::Tensor rows = draw(kDistinctRows);
  const at::Tensor right = draw(size);

  const auto consult_oracle = [=](const at::Tensor& result) {
    const at::Tensor wide_rows = rows.to(at::kDouble);
    const at::Tensor wide_right = right.to(at::kDouble);
    at::Tensor truth = wide_rows.mm(wide_right);
    at::Tensor bound = at::zeros_like(truth);
    if (is_exact) {
      truth = truth.to(type).to(at::kDouble);
    } else {
      // The worst case of any order of summing in float32, and of the result's own rounding.
      bound = (size * kFloatEpsilon * wide_rows.abs().mm(wide_right.abs())) +
              (epsilon_of(type) * truth.abs());
    }
    const at::Tensor error = (result.to(at::kDouble) - repeat_rows(truth, size)).abs_();
    return Answer{.digest = {},
                  .error = finite((error.max() / truth.square().mean().sqrt()).item<double>()),
                  .explained = error.le(repeat_rows(bound, size)).all().item<bool>()};
  };
  return {.name = fmt::format("{} product of {}", dtype, is_exact ? "integers" : "fractions"),
          .flops = 2 * std::pow(size, 3),
          .run = [left = repeat_rows(rows, size).to(device),
                  right = right.to(device)] { return left.mm(right); },
          .consult_oracle = consult_oracle};
}

Workload training_steps(int width, c10::Device device) {
  constexpr std::int64_t kBatch = 8;
  const std::int64_t wide = width;
  const std::int64_t vocabulary = 2 * wide;
  const std::int64_t length = wide / 2;
  Dice dice;
  NamedTensors weights;
  const auto add = [&](const char* name, at::IntArrayRef shape, double centre = 0) {
    weights.insert(name, (dice.fractions(shape) / std::sqrt(width)) + centre);
  };
  add("embedding.weight", {vocabulary, wide});
  add("position.weight", {length, wide});
  add("attention.weight", {3 * wide, wide});
  add("attention.bias", {3 * wide});
  add("feed_forward.weight", {wide, wide});
  add("feed_forward.bias", {wide});
  add("norm.weight", {wide}, 1);
  add("norm.bias", {wide});
  add("decoder.bias", {vocabulary});
  const at::Tensor tokens = dice.integers(0, vocabulary - 1, {kBatch, length});
  const at::Tensor targets = dice.integers(0, vocabulary - 1, {kBatch, length});

  // As for a trainer, the tolerance comes from the oracle's own replay in float32.
  const auto consult_oracle = [=](const at::Tensor& result) {
    const at::Tensor truth = train(weights, tokens, targets, at::kDouble);
    const auto error_of = [&](const at::Tensor& values) {
      return ((values - truth).norm() / truth.norm()).item<double>();
    };
    const double rounding =
        std::max(error_of(train(weights, tokens, targets, at::kFloat)), 4 * kFloatEpsilon);
    return Answer{.digest = {},
                  .error = finite(error_of(result)),
                  .explained = within(error_of(result), kMargin * rounding)};
  };
  return {
      .name = "float32 training steps",
      .run = [=] { return train(weights, tokens, targets, at::dtype(at::kFloat).device(device)); },
      .consult_oracle = consult_oracle};
}

}  // namespace rankcheck::validate
