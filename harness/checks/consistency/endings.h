// Why a script broke off: a crash, collectives that do not match, a deadlock or the deadline. The
// snapshot says what happened. This picks the one finding that names the line which started it.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/checks/liveness/snapshot.h"
#include "harness/findings/finding.h"

namespace rankcheck::watch {

/// By rank, the lines from which it has issued collectives.
using CallSites = std::vector<std::set<Source>>;

struct Breakdown {
  Finding finding;
  std::optional<Lineup> lineup = {};
};

/// `timed_out` says what ran out, if anything did.
std::optional<Breakdown> find_breakdown(const RankSnapshot& snapshot, const CallSites& sites,
                                        const std::optional<std::string>& timed_out);

}  // namespace rankcheck::watch
