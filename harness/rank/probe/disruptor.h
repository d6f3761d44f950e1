// Strikes a rank with its launch's disruption. It goes by the probe's events and the shim's, so it
// needs nothing of the trainer, in C++ or in Python.
#pragma once

#include "harness/launch/fork_server.h"
#include "harness/rank/probe/probe.h"

namespace rankcheck {

/// Lasts for the rest of the process. Does nothing if the launch has no disruption for this rank.
void arm_disruption(const ForkedRank& rank, Probe& probe);

/// The model asks in each training pass. True once at most: that pass's gradient is to get an
/// infinity.
bool take_infinity();

}  // namespace rankcheck
