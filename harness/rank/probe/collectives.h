// Sees every collective that goes through a ProcessGroup, from C++, Python and DDP's Reducer alike.
// A script has no such part, and there python/rankcheck/_probe/digests/collectives.py does it.
#pragma once

#include <string_view>

#include "harness/support/json.h"

namespace rankcheck {

/// Gets a "collective" event before each call, and "refused" after one that throws.
using EventSink = void (*)(std::string_view event, const Json& fields);

/// The slow part of `watch_collectives`, for a server to do once for all its ranks.
void intercept_collectives();

/// Lasts for the rest of the process.
void watch_collectives(EventSink sink);

}  // namespace rankcheck
