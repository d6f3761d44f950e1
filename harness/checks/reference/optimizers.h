// SGD, AdamW and the schedule, written from their definitions and not from any trainer's code.
#pragma once

#include <rankcheck/job.h>

#include "harness/checks/reference/oracle.h"

namespace rankcheck {

/// `updates` counts the steps so far that were not skipped.
double scheduled_learning_rate(const Job& job, int updates);

struct ParameterState {
  Values weights;
  NamedValues state;  ///< Under PyTorch's keys; empty before the first update.
};

/// One update of one parameter, in float64 if exact and in float32 if rounded.
ParameterState apply_update(const OptimizerSpec& spec, double learning_rate, ParameterState before,
                            const Values& gradient, Arithmetic arithmetic);

}  // namespace rankcheck
