// Sees every collective that goes through a ProcessGroup, from C++, Python and DDP's Reducer alike.
// A script has no such part, and there python/rankcheck/_probe/digests/collectives.py does it.
#pragma once

#include "harness/rank/probe/probe.h"

namespace rankcheck {

/// The slow part of `watch_collectives`, for a server to do once for all its ranks.
void intercept_collectives();

/// For the rest of the process, `probe` gets a "collective" event before each call, and "refused"
/// after one that throws.
void watch_collectives(Probe& probe);

}  // namespace rankcheck
