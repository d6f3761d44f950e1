// Lines up the ranks' collectives, to tell who waits for whom.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "harness/trace/trace.h"

namespace rankcheck {

/// What the ranks of a group must agree on, such as "all_reduce(float32[12], sum)".
std::string signature(const Collective& collective);

/// A send or a receive, which involves one peer and not the whole group.
bool is_transfer(std::string_view operation);

/// The peer that a transfer's options name, among its group's members. Nothing for any source.
std::optional<int> named_peer(const Collective& transfer);

/// A name and the members, since groups with no rank in common may have the same name.
using GroupKey = std::pair<std::string, std::vector<int>>;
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
