// Watches a launch until its ranks are done, cannot go on, or run out of time.
#pragma once

#include <optional>
#include <set>
#include <span>

#include "harness/launch/rank_server.h"
#include "harness/trace/trace.h"

namespace rankcheck {

/// Stops the ranks before it returns. Throws Interrupted on a signal. Where `errors_spread`, ranks
/// that wait for one that is gone get the time to fail in turn.
Outcome supervise(std::span<RankHost* const> hosts, const fs::path& launch_folder, int processes,
                  Seconds timeout, bool errors_spread = false);

/// How long the traces must stay as they are before the launch is given up, or nothing if it may
/// still succeed. In `ends`, a rank that is still running counts as `stopped`. `blocked` are the
/// ranks for which `RankHost::is_blocked` holds.
std::optional<Seconds> patience(std::span<const Trace> traces, std::span<const RankEnd> ends,
                                const std::set<int>& blocked = {});

}  // namespace rankcheck
