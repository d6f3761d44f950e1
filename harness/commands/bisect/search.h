// The search itself, which knows neither git nor how a revision is tried.
#pragma once

#include <functional>
#include <vector>

#include "harness/commands/bisect/history.h"
#include "harness/commands/bisect/symptoms.h"

namespace rankcheck::bisect {

/// Where some symptoms begin.
struct Onset {
  /// The first has the symptoms. Any others give no verdict, so they may have begun in one of them.
  std::vector<Revision> suspects;
  Symptoms symptoms;
  /// The one suspect leads to the good end too: they are older, and were fixed on the way there.
  bool before_good_end = false;
};

/// Tries a revision. It is asked about some more than once, so it should keep their results.
using Examine = std::function<Reading(const Revision&, const Symptoms&)>;

/// Finds the first revision that has all the symptoms. If its parent has some, there are two
/// regressions, and the search goes on for those. So the earliest onset comes last.
std::vector<Onset> find_onsets(const History& history, const Symptoms& symptoms,
                               const Examine& examine);

}  // namespace rankcheck::bisect
