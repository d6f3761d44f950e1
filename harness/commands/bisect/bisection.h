// A whole bisection: the two ends, the search, and what it prints.
#pragma once

#include <ostream>

#include "harness/commands/bisect/trials.h"

namespace rankcheck::bisect {

/// Returns whether it found the first bad revision, which then ends the output. Throws UsageError
/// if the ends are not what they are said to be, and HarnessError if one gives no verdict.
bool run_bisection(Series& series, InnerCommand command, const fs::path& out,
                   std::ostream& console);

}  // namespace rankcheck::bisect
