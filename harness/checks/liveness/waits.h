// Lines up the ranks' collectives, to tell who waits for whom.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "harness/checks/liveness/transfers.h"
#include "harness/trace/trace.h"

namespace rankcheck {

/// What the ranks of a group must agree on, such as "all_reduce(float32[12], sum)".
std::string signature(const Collective& collective);

using Sequences = std::map<int, std::vector<const Collective*>>;  ///< By member.

/// All but the transfers and the refused calls. `traces` is by rank, and the result points into it.
std::map<GroupKey, Sequences> sequences_by_group(std::span<const Trace> traces);

/// The first collective of a group that is not issued alike by all its members, seen from one
/// member that did issue it; or the first transfer between two ranks that lacks its other half.
struct Wait {
  int rank = 0;
  int index = 0;  ///< Among the group's collectives, or the transfers that go the same way.
  const Collective* collective = nullptr;
  std::vector<int> absent;     ///< Members that have not issued it.
  std::vector<int> differing;  ///< Members that issued another in its place.
};

/// `traces` is by rank, and the result points into it. Transfers come last.
std::vector<Wait> find_waits(std::span<const Trace> traces);

/// Those of `stuck` that wait for one another, or for such a rank.
std::set<int> find_deadlocked(std::span<const Wait> waits, std::set<int> stuck);

}  // namespace rankcheck
