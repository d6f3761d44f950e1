// Lines up the ranks' collectives and transfers as they come in, and forgets those that match.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "harness/checks/consistency/findings.h"
#include "harness/checks/consistency/ties.h"
#include "harness/trace/script_events.h"

namespace rankcheck::watch {

class CallLog {
 public:
  /// The first collective of a group that not all its members have issued alike.
  struct Knot {
    int index = 0;               ///< Among the group's collectives.
    std::map<int, Call> issued;  ///< By rank.
    std::vector<int> absent;     ///< Members that have not issued it.
    bool is_mismatch = false;
    Lineup lineup;
  };

  explicit CallLog(int ranks) : sources_(ranks), transfers_(ranks), ties_(ranks) {}

  void add(int rank, const Call& call);

  /// Takes back the rank's last call, which was refused before it sent anything.
  void retract(int rank, const Call& call);

  [[nodiscard]] std::vector<Knot> knots() const;

  /// The rank's latest send or receive that lacks its other half.
  [[nodiscard]] std::optional<Call> open_transfer(int rank) const;

  /// What the matched calls have carried.
  [[nodiscard]] Ties& ties() { return ties_; }
  [[nodiscard]] const Ties& ties() const { return ties_; }

  /// No other rank has ever issued a collective from this line.
  [[nodiscard]] bool is_own_line(int rank, const Source& source) const;

  /// Collectives that match in form, and that the ranks issue in different orders.
  [[nodiscard]] const Findings& findings() const { return findings_; }

 private:
  using Marks = std::set<std::pair<std::string, Digest>>;

  /// What tells two ranks' calls apart, although they match.
  struct Difference {
    int rank = 0;
    int step = 0;
    Marks only_first;  ///< On the group's first rank.
    Marks only_own;
    Source source;
    Source first_source;
  };

  struct Group {
    std::map<int, std::deque<Call>> queues;  ///< By member.
    int settled = 0;
    std::map<int, Call> last_settled;  ///< By member, for `retract`.
    std::deque<std::string> last_signatures;
    std::deque<Difference> differences;
    bool is_broken = false;
  };

  [[nodiscard]] std::vector<int> members_of(const Call& call) const;
  void settle(Group& group);
  void check_order(Group& group, int first_rank, int rank);

  std::map<std::pair<std::string, std::vector<int>>, Group> groups_;  ///< By name and members.
  std::vector<std::set<Source>> sources_;                             ///< By rank.
  TransferMatcher<Call> transfers_;
  Ties ties_;
  Findings findings_;
};

}  // namespace rankcheck::watch
