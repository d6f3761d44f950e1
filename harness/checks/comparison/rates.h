// Holds one run's learning rates against another's. Each takes the gradients' differences, by step.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "harness/checks/comparison/differences.h"
#include "harness/findings/finding.h"

namespace rankcheck::compare {

bool has_same_rate(const Difference& difference);

/// Finds the first rate that differs. `other` names the expected run, as in "the commit's".
std::optional<Finding> rate_finding(std::span<const Difference> all, std::string_view other);

/// Whether they are one rank's, scaled by the number of data-parallel ranks or by its square root.
bool has_scaled_rates(std::span<const Difference> all, int ranks);

/// For ranks that each have as large a batch as one rank alone. Their schedule may be `ranks` times
/// as fast, and their rate `ranks` times as high. Returns the first that is beyond both.
std::optional<Finding> implausible_rate(std::span<const Difference> all, int ranks);

}  // namespace rankcheck::compare
