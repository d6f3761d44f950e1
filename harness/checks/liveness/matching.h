// Lines up the ranks' collectives and transfers as they come in, and forgets those that match.
//
// The members of a group must issue the same collectives in the same order. So each member has a
// queue, and whenever no queue is empty their first calls are compared. If those agree they are
// dropped. If not, the group is broken for good. What is left in the queues is what ranks wait in.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/checks/liveness/transfers.h"
#include "harness/findings/exhibits.h"

namespace rankcheck {

/// The ranks' parts in one collective or transfer.
using CallsByRank = std::map<int, Collective>;

/// The first collective of a group that not all its members have issued alike, or the first
/// transfer between two ranks that lacks its other half.
struct Wait {
  int index = 0;  ///< Among the group's collectives, or the transfers that go the same way.
  CallsByRank issued = {};
  std::vector<int> absent = {};       ///< The ranks that have not issued it.
  std::optional<Lineup> lineup = {};  ///< Of a collective.

  /// The lowest rank that has issued it, and its call.
  [[nodiscard]] int rank() const { return issued.begin()->first; }
  [[nodiscard]] const Collective& call() const { return issued.begin()->second; }

  /// The ranks that have issued another call than `rank` has.
  [[nodiscard]] std::vector<int> differing_from(int rank) const;
  [[nodiscard]] bool is_mismatch() const { return !differing_from(rank()).empty(); }
};

class CollectiveMatcher {
 public:
  explicit CollectiveMatcher(int ranks) : ranks_(ranks) {}

  /// Returns the calls that match now. A group whose members are not known is passed over.
  std::vector<CallsByRank> add(int rank, const Collective& call);

  /// Takes back the rank's last call, which was refused before it sent anything.
  void retract(int rank, const Collective& call);

  /// Transfers come last.
  [[nodiscard]] std::vector<Wait> waits() const;

 private:
  struct Group {
    std::map<int, std::deque<Collective>> queues;  ///< By member.
    int matched = 0;
    CallsByRank last_match;  ///< For `retract`.
    std::deque<std::string> last_signatures;
    bool is_broken = false;

    /// Drops the first call of each queue, if they all agree.
    bool match_next();
    [[nodiscard]] Wait wait() const;
  };

  [[nodiscard]] GroupKey group_of(const Collective& call) const;

  int ranks_;
  std::map<GroupKey, Group> groups_;
  TransferMatcher transfers_;
};

}  // namespace rankcheck
