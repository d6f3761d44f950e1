// SGD, AdamW and the schedule, written from their definitions and not from any trainer's code.
#pragma once

#include <rankcheck/job.h>

#include "harness/checks/reference/oracle.h"
#include "harness/trace/trace.h"

namespace rankcheck {

/// The usual ways to warm up over `w` updates, by the share of the rate that update `k` gets.
enum class Ramp : std::uint8_t {
  between,    ///< (k + 1) / (w + 1)
  from_zero,  ///< k / w
  to_peak,    ///< (k + 1) / w
};

/// `updates` counts the steps so far that were not skipped.
double scheduled_learning_rate(const Job& job, int updates, Ramp ramp = Ramp::between);

struct ParameterState {
  Values weights;
  NamedValues state;  ///< Under PyTorch's keys; empty before the first update.
};

ParameterState state_before(const ParameterStep& parameter);
ParameterState state_after(const ParameterStep& parameter);

/// One update of one parameter, in float64 if exact and in float32 if rounded.
ParameterState apply_update(const OptimizerSpec& spec, double learning_rate, ParameterState before,
                            const Values& gradient, Arithmetic arithmetic);

}  // namespace rankcheck
