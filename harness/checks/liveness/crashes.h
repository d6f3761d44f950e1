// Which of the ranks that failed is to blame.
#pragma once

#include <optional>
#include <span>

#include "harness/checks/liveness/endings.h"

namespace rankcheck::watch {

/// The finding for `rank`'s failure, and for the others that failed in the same way.
Finding describe_crash(std::span<const RankState> ranks, int rank);

/// A rank that failed by itself. One that was in a call which its peers never joined did not.
std::optional<int> first_to_fail(std::span<const RankState> ranks,
                                 std::span<const CallLog::Knot> knots);

}  // namespace rankcheck::watch
