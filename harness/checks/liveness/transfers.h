// Pairs each send with its receive. Transfers with the same group, sender, receiver and tag match
// in the order of their calls.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "harness/trace/events.h"

namespace rankcheck {

/// A name and the members, since groups with no rank in common may have the same name.
using GroupKey = std::pair<std::string, std::vector<int>>;

class TransferMatcher {
 public:
  struct Half {
    int rank = 0;
    int peer = 0;
    int index = 0;  ///< Among the transfers that go the same way.
    Collective call;
  };

  /// Returns the other half, if that has come. `group` has the members, as global ranks.
  std::optional<Half> add(int rank, const GroupKey& group, const Collective& call);

  /// Takes back the rank's last call, unless it has been matched.
  void retract(int rank, const GroupKey& group, const Collective& call);

  /// For each route, the first transfer that lacks its other half.
  [[nodiscard]] std::vector<Half> unmatched() const;

 private:
  struct Route {
    GroupKey group;
    int sender = 0;
    int receiver = 0;
    int tag = 0;

    auto operator<=>(const Route&) const = default;
  };

  struct Queue {
    std::deque<Half> open;  ///< Only sends, or only receives.
    int matched = 0;
  };

  /// Nothing for a receive from any source, or if the members are not known.
  static std::optional<Route> route_of(int rank, const GroupKey& group, const Collective& call);

  std::map<Route, Queue> queues_;
  std::set<std::pair<GroupKey, int>> untraceable_;  ///< By receiver.
};

}  // namespace rankcheck
