// Finds what differs between two runs' lists of digests.
#pragma once

#include <vector>

#include "harness/trace/restart.h"

namespace rankcheck::compare {

struct Mismatch {
  const Item* expected = nullptr;
  const Item* observed = nullptr;  ///< Null if that run has nothing of the name.
};

/// Each expected item that has no equal of the same name, in any place.
std::vector<Mismatch> mismatches_by_name(const Items& expected, const Items& observed);

/// Whether the two have the same digests in the same order.
bool same_digests(const Items& first, const Items& second);

}  // namespace rankcheck::compare
