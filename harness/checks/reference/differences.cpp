#include "harness/checks/reference/differences.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace rankcheck {
namespace {

using Tensors = std::map<std::string, const TensorData*>;

std::string how_they_differ(const TensorData& a, const TensorData& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) {
    return fmt::format("one is {}, the other {}", a.description(), b.description());
  }
  const Values ours = a.values();
  const Values theirs = b.values();
  int count = 0;
  double largest = 0;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    count += ours[i] == theirs[i] ? 0 : 1;
    largest = std::max(largest, std::abs(ours[i] - theirs[i]));
  }
  return fmt::format("{} of {} elements differ, by up to {:.1e}", count, ours.size(), largest);
}

std::optional<Difference> first_difference(const Tensors& a, const Tensors& b) {
  Tensors all = a;
  all.insert(b.begin(), b.end());
  for (const auto& [name, tensor] : all) {
    if (!a.contains(name) || !b.contains(name)) return Difference{name, "one of the two is absent"};
    if (!same_bits(*tensor, *b.at(name))) {
      return Difference{name, how_they_differ(*tensor, *b.at(name))};
    }
  }
  return std::nullopt;
}

Tensors weights_of(const Snapshot& snapshot) {
  Tensors tensors;
  for (const ParameterStep* tensor : snapshot.step.parameters_and_buffers()) {
    tensors[tensor->name] = &(tensor->*snapshot.weights);
  }
  return tensors;
}

Tensors state_of(const Snapshot& snapshot) {
  Tensors tensors;
  for (const ParameterStep& parameter : snapshot.step.parameters) {
    for (const auto& [key, tensor] : parameter.*snapshot.state) {
      tensors[parameter.name + "." + key] = &tensor;
    }
  }
  return tensors;
}

}  // namespace

std::optional<Difference> first_weight_difference(const Snapshot& a, const Snapshot& b) {
  return first_difference(weights_of(a), weights_of(b));
}

std::optional<Difference> first_state_difference(const Snapshot& a, const Snapshot& b) {
  return first_difference(state_of(a), state_of(b));
}

}  // namespace rankcheck
