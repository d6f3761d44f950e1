// The kinds of finding that only `watch` reports. docs/watch.md lists them.
#pragma once

#include <array>

#include "harness/checks/finding.h"

namespace rankcheck {

inline constexpr auto kWatchKinds = std::to_array<Kind>({
    {Check::gradient, "not-cleared", "A gradient that a step consumed went into the next one too"},
});

}  // namespace rankcheck
