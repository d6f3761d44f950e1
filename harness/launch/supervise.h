// Watches a launch until its ranks are done, cannot go on, or run out of time.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "harness/launch/rank_server.h"
#include "harness/trace/trace.h"

namespace rankcheck {

/// A transport outlasts the timeout by this much, or its errors would hide who was stuck.
inline constexpr Seconds kTransportGrace{120};

/// Until a launch is over, a rank that is still at work counts as `stopped`.
inline bool is_running(const RankEnd& end) { return end.ending == Ending::stopped; }
inline bool has_failed(const RankEnd& end) {
  return !is_running(end) && end.ending != Ending::returned;
}

/// By rank. One grows whenever its rank records anything.
std::vector<std::uintmax_t> trace_sizes(const fs::path& launch_folder, int processes);

/// Brings `ends`, which is by rank, up to date. Throws HarnessError if one may be the disk's doing.
void collect_ends(std::span<RankHost* const> hosts, const fs::path& launch_folder,
                  std::vector<RankEnd>& ends);

/// Stops the ranks before it returns. Throws Interrupted on a signal. Where `errors_spread`, ranks
/// that wait for one that is gone get the time to fail in turn. Once one has failed, the hosts
/// are told to `release` those that end.
Outcome supervise(std::span<RankHost* const> hosts, const fs::path& launch_folder, int processes,
                  Seconds timeout, bool errors_spread = false);

/// How long the traces must stay as they are before the launch is given up, or nothing if it may
/// still succeed. `blocked` are the ranks for which `RankHost::is_blocked` holds.
std::optional<Seconds> patience(std::span<const Trace> traces, std::span<const RankEnd> ends,
                                const std::set<int>& blocked = {});

}  // namespace rankcheck
