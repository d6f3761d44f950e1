// How the findings about two ranks are worded.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "harness/checks/consistency/replicas.h"

namespace rankcheck::watch {

/// On the second rank, at that step.
Finding finding_at(const StepPair& steps, Check check, std::string kind);

/// `first` and `second` are a parameter's indices on the two ranks.
Finding rate_finding(const StepPair& steps, std::size_t first, std::size_t second);

/// The loss scales differ, or only one rank skips the step.
Finding scaler_finding(const StepPair& steps);

Finding copy_finding(const StepPair& steps, const Parameter& parameter);

/// `index` is among the optimizer's `model_parameters`.
Finding model_finding(const StepPair& steps, std::size_t index);

/// What to do about a replica whose gradient is not reduced.
std::string_view advice_on_reduction(const Parameter& parameter, const PairFlow& flow);

}  // namespace rankcheck::watch
