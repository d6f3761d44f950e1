// Compares what should be the same bit for bit: replicas, successive steps, restored state.
#pragma once

#include <optional>
#include <string>

#include "harness/trace/trace.h"

namespace rankcheck {

/// A step's parameters and buffers on one side of its update.
struct Snapshot {
  const Step& step;
  TensorData ParameterStep::* weights;
  OptimizerState ParameterStep::* state;

  static Snapshot before(const Step& step) {
    return {step, &ParameterStep::before, &ParameterStep::state_before};
  }
  static Snapshot after(const Step& step) {
    return {step, &ParameterStep::after, &ParameterStep::state_after};
  }
};

struct Difference {
  std::string tensor;  ///< Such as "hidden.weight" or "hidden.weight.exp_avg".
  std::string detail;
};

std::optional<Difference> first_weight_difference(const Snapshot& a, const Snapshot& b);
std::optional<Difference> first_state_difference(const Snapshot& a, const Snapshot& b);

}  // namespace rankcheck
