// The snapshot of a trainer's ranks, from their traces and the ends of their processes.
#pragma once

#include <set>
#include <span>

#include "harness/checks/liveness/snapshot.h"
#include "harness/trace/case_folder.h"
#include "harness/trace/trace.h"

namespace rankcheck {

/// Both are by rank. `blocked` are the ranks that the kernel shows to be waiting. Without it, as
/// for a launch that is over, those that have issued a call which has not completed.
RankSnapshot snapshot_of(std::span<const Trace> traces, std::span<const RankEnd> ends,
                         const std::optional<std::set<int>>& blocked = {});

}  // namespace rankcheck
