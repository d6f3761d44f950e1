// Without --ranks, finds out whether a script is to run as typed or on two ranks.
#pragma once

#include <functional>

#include "harness/commands/watch/launch.h"

namespace rankcheck::watch {

/// `launch` starts the command in a fresh folder. This calls it up to three times, and returns what
/// the last call gave. The earlier ones end before any training. `spec` is left as the last had
/// it.
Watched launch_on_fitting_ranks(ScriptSpec& spec,
                                const std::function<Watched(const ScriptSpec&)>& launch);

}  // namespace rankcheck::watch
