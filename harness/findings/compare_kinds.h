// The kinds of finding that only `compare` reports. docs/findings.md lists them.
#pragma once

#include <array>

#include "harness/findings/finding.h"

namespace rankcheck {

inline constexpr const char* kDependsOnDealing = "depends-on-dealing";

inline constexpr auto kCompareKinds = std::to_array<Kind>({
    {Check::gradient, kDependsOnDealing, "The gradient depends on which rank holds which sample"},
    {Check::update, kDependsOnDealing, "A buffer depends on which rank holds which sample"},
    {Check::metrics, kDependsOnDealing, "A metric depends on which rank holds which sample"},
    {Check::update, "initial-weights", "The model starts from other weights than at the commit"},
    {Check::data, "changed", "The model gets other inputs than at the commit"},
    {Check::resume, "diverges", "From the same state, the resumed run computes something else"},
});

}  // namespace rankcheck
