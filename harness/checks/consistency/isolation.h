// Ranks that join one process group, and train, do so together.
#pragma once

#include <memory>
#include <span>

#include "harness/checks/consistency/step_matcher.h"

namespace rankcheck::watch {

/// Finds two ranks that nothing connects, not even by way of others. `first_updates` is by rank,
/// with null for one that does not train.
Findings check_isolation(std::span<const std::shared_ptr<const Step>> first_updates,
                         const Dataflow& dataflow, const StepMatcher::Conclusions& compared);

}  // namespace rankcheck::watch
