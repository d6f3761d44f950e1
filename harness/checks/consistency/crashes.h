// The finding for a script's crash, with its cause where torch's error shows one.
#pragma once

#include <span>

#include "harness/checks/liveness/snapshot.h"
#include "harness/findings/finding.h"

namespace rankcheck::watch {

/// For `rank`'s failure, and for the others that failed in the same way.
Finding describe_crash(std::span<const RankState> ranks, int rank);

}  // namespace rankcheck::watch
