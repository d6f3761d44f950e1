// Collectives that match in form can still combine unrelated values, if the ranks issue them in
// different orders, as a loop over a set of metrics does.
//
// Ranks may well reach one collective from different lines, or with different variables. But if
// each then comes to the line or the value that the other had, their calls have crossed.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "harness/checks/liveness/matching.h"
#include "harness/findings/findings.h"

namespace rankcheck::watch {

class OrderChecks {
 public:
  /// The calls of one collective, which match.
  void add(const CallsByRank& calls);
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

  void compare(int first_rank, const Collective& first, int rank, const Collective& own);

  std::map<GroupKey, std::deque<Difference>> differences_;
  Findings findings_;
};

}  // namespace rankcheck::watch
