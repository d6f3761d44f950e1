// Puts sharded tensors together, so that the oracle and the checks see every rank's model whole.
//
// A shard is a box in a tensor, along any of its dimensions, and names the ranks that hold the
// rest. Ranks in different groups of holders end up with wholes of their own, which the `replicas`
// check then compares.
#pragma once

#include <optional>
#include <vector>

#include "harness/findings/finding.h"
#include "harness/trace/trace.h"

namespace rankcheck {

/// Replaces each shard in the steps of `traces`, which is by rank, with its whole. A rank that does
/// not optimize a parameter at all gets a copy from one that does, among the `group_size`
/// consecutive ranks to which it belongs. Steps that some of these ranks never took are dropped.
///
/// Returns a finding for the first shards that do not cover their tensor exactly once. Nothing is
/// kept from that step on. It also returns one if `group_size` asks for shards and there are none.
std::optional<Finding> assemble_shards(std::vector<Trace>& traces, int group_size);

}  // namespace rankcheck
