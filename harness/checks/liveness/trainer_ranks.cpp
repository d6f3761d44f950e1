#include "harness/checks/liveness/trainer_ranks.h"

#include <algorithm>
#include <csignal>

namespace rankcheck {
namespace {

std::vector<Wait> waits_in(std::span<const Trace> traces) {
  const int ranks = static_cast<int>(traces.size());
  // Where a smaller group's members are not listed, each becomes known by issuing something.
  std::map<std::string, std::set<int>> issuers;
  for (int rank = 0; rank < ranks; ++rank) {
    for (const Collective& call : traces[rank].collectives) {
      if (call.members.empty() && call.group_size != ranks) issuers[call.group].insert(rank);
    }
  }
  CollectiveMatcher matcher(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    for (Collective call : traces[rank].collectives) {
      if (call.members.empty() && !call.is_transfer()) {
        call.members.assign(issuers[call.group].begin(), issuers[call.group].end());
      }
      if (!call.refused) matcher.add(rank, call);
    }
  }
  std::vector<Wait> waits = matcher.waits();
  // A rank that has done other things since a transfer does not wait for it.
  std::erase_if(waits, [&](const Wait& wait) {
    return wait.call().is_transfer() && !traces[wait.rank()].ends_in_collective;
  });
  return waits;
}

RankState state_of(const Trace& trace, Ending ending) {
  RankState state{.phase = Phase::running};
  if (!trace.steps.empty() || !trace.unfinished_step.empty()) state.step = trace.steps.size();
  if (trace.ends_in_collective) state.last_call = trace.collectives.back();
  if (trace.error) {
    state.phase = Phase::failed;
    state.failure = {.communicating = !trace.connected || trace.ends_in_collective,
                     .message = *trace.error};
  } else if (trace.finished) {
    state.phase = Phase::finished;
  } else if (ending == Ending::exited || ending == Ending::signalled) {
    state.phase = Phase::died;
    state.failure.emplace();
  } else if (ending != Ending::stopped) {
    state.phase = Phase::stopped;  // Its trace is cut off.
  }
  return state;
}

/// A rank that sends to a dead peer can die in this way.
bool died_of_broken_pipe(const RankEnd& end) {
  return end.ending == Ending::signalled && end.code == SIGPIPE;
}

}  // namespace

RankSnapshot snapshot_of(std::span<const Trace> traces, std::span<const RankEnd> ends,
                         const std::optional<std::set<int>>& blocked) {
  std::vector<RankState> states;
  states.reserve(traces.size());
  for (const Trace& trace : traces) states.push_back(state_of(trace, ends[states.size()].ending));
  RankSnapshot snapshot(std::move(states), waits_in(traces));
  const bool one_died_otherwise = std::ranges::any_of(ends, [&](const RankEnd& end) {
    return snapshot.ranks[end.rank].phase == Phase::died && !died_of_broken_pipe(end);
  });
  for (int rank = 0; rank < snapshot.size(); ++rank) {
    snapshot.ranks[rank].died_late = one_died_otherwise && died_of_broken_pipe(ends[rank]);
    const bool waits = blocked ? blocked->contains(rank) : snapshot.wait_of(rank) != nullptr;
    snapshot.ranks[rank].stall = {.waiting = waits, .may_be_busy = true};
  }
  return snapshot;
}

}  // namespace rankcheck
