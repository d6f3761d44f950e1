#include "harness/checks/consistency/endings.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "harness/checks/consistency/crashes.h"
#include "harness/support/text.h"

namespace rankcheck::watch {
namespace {

constexpr const char* kSameCalls =
    "every rank must issue the same collectives: move this one out of what only some ranks run";
constexpr const char* kSameSteps =
    "give all ranks the same number of batches and let them stop together, or train under Join";

/// No other rank has ever issued a collective from this line.
bool is_own_line(const CallSites& sites, int rank, const Source& source) {
  const auto has_it = [&](const std::set<Source>& own) { return own.contains(source); };
  return has_it(sites.at(rank)) && std::ranges::count_if(sites, has_it) == 1;
}

/// What each rank is doing, with its stack. Ranks that do the same share their lines.
std::string who_does_what(const RankSnapshot& snapshot) {
  std::vector<std::string> activities;
  for (int rank = 0; rank < snapshot.size(); ++rank) {
    const RankState& state = snapshot.ranks[rank];
    const Collective* call = snapshot.pending_call(rank);
    std::string activity = state.is_waiting() ? "waiting" : "running";
    if (state.connecting) activity += " in init_process_group";
    if (state.phase == Phase::unseen) activity = "not connected yet";
    if (state.has_ended()) activity = state.failure ? "failed" : "finished";
    if (call != nullptr)
      activity += (state.phase == Phase::running ? " in " : " after ") + call->signature();
    if (state.step) activity += ", after " + count_of(*state.step, "step");
    const std::optional<Location>& place = state.failure ? state.failure : state.stall;
    const Source source = call != nullptr ? call->source : std::nullopt;
    if (source && (!place || place->source != source)) activity += "\n  issued at " + *source;
    for (const std::string& frame : place ? place->stack : std::vector<std::string>()) {
      activity += "\n  " + frame;
    }
    activities.push_back(std::move(activity));
  }
  return describe_activities(activities);
}

Breakdown mismatch(const RankSnapshot& snapshot, const CallSites& sites, const Wait& wait) {
  // The odd one out: few ranks share its call, no other has been at its line, and it is no barrier.
  const auto oddness = [&](const auto& entry) {
    const auto& [rank, call] = entry;
    return std::tuple(wait.differing_from(rank).size(), is_own_line(sites, rank, call.source),
                      call.operation != "barrier", rank);
  };
  const auto& [rank, odd] = *std::ranges::max_element(wait.issued, {}, oddness);
  const int peer = wait.differing_from(rank).front();
  const Collective& usual = wait.issued.at(peer);
  const char* likely = odd.steps_done != usual.steps_done ? kSameSteps : kSameCalls;
  if (odd.source == usual.source && odd.operation == usual.operation) {
    likely = "pass the same shape, dtype and options on every rank: pad what differs";
  } else if (odd.steps_done == usual.steps_done && !is_own_line(sites, rank, odd.source)) {
    likely = "the ranks take different paths here, or have different numbers of batches";
  }
  return {{.check = Check::collectives,
           .kind = "mismatch",
           .rank = rank,
           .step = odd.steps_done,
           .message = fmt::format("{}issues {} where rank {} issues {}",
                                  snapshot.is_deadlocked() ? "hangs in a deadlock: it " : "",
                                  odd.signature(), peer, usual.signature()),
           .likely = likely,
           .source = odd.source},
          wait.lineup};
}

Breakdown missing(const CallSites& sites, const RankSnapshot::Absence& absence) {
  const Wait& wait = *absence.wait;
  const Collective& call = wait.call();
  const char* likely = is_own_line(sites, wait.rank(), call.source) ? kSameCalls : kSameSteps;
  if (call.is_transfer()) likely = "give every send a receive, and every receive a send";
  return {{.check = Check::collectives,
           .kind = "missing",
           .rank = absence.rank,
           .step = call.steps_done,
           .message = fmt::format("finished without the {} that rank {} hangs in", call.signature(),
                                  wait.rank()),
           .likely = likely,
           .source = call.source},
          wait.lineup};
}

Breakdown hang(const RankSnapshot& snapshot) {
  const int rank = *snapshot.deadlocked_ranks().begin();
  const RankState& state = snapshot.ranks[rank];
  const Collective* call = snapshot.pending_call(rank);
  Finding finding{.check = Check::completion,
                  .kind = "hang",
                  .rank = rank,
                  .step = state.step,
                  .message = "hangs in a deadlock: every live rank waits for another",
                  .likely = "all ranks must make groups, and use them, in the same order",
                  .source = state.stall->source};
  if (state.connecting) finding.likely = "every rank must call init_process_group";
  if (call != nullptr && call->is_transfer()) {
    finding.likely = "let one side receive first, or use batch_isend_irecv";
    if (snapshot.wait_of(rank) == nullptr) {
      finding.likely =
          "on NCCL, batch transfers that wait for each other with batch_isend_irecv, and let all "
          "of a group's ranks take part in its first call";
    }
  }
  return {finding, snapshot.lineup()};
}

Breakdown timeout(const RankSnapshot& snapshot, const std::string& what) {
  const int rank = snapshot.rank_at_work().value_or(0);
  const RankState& state = snapshot.ranks[rank];
  return {
      {.check = Check::completion,
       .kind = "timeout",
       .rank = rank,
       .step = state.step,
       .message = what,
       .likely = state.stall || !state.step
                     ? "it is stuck, or it needs a longer --timeout"
                     : "it is still training: stop it with --steps, or give it a longer --timeout",
       .source = state.stall ? state.stall->source : state.last_source}};
}

/// A rank that throws, and issues a collective in a `finally` on its way out, is stuck there.
std::optional<Breakdown> crash_in_flight(const RankSnapshot& snapshot) {
  for (const Wait& wait : snapshot.waits) {
    for (const auto& [rank, call] : wait.issued) {
      if (call.is_transfer() || !call.handling || call.handling->communicating) continue;
      std::vector<RankState> as_thrown = snapshot.ranks;
      as_thrown[rank].failure = call.handling;
      return Breakdown{describe_crash(as_thrown, rank)};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Breakdown> find_breakdown(const RankSnapshot& snapshot, const CallSites& sites,
                                        const std::optional<std::string>& timed_out) {
  const auto crash = [&](int rank) { return Breakdown{describe_crash(snapshot.ranks, rank)}; };
  const auto with_stacks = [&](Breakdown breakdown) {
    breakdown.finding.detail = who_does_what(snapshot);
    return breakdown;
  };
  const Wait* broken = snapshot.mismatch();
  if (broken != nullptr || snapshot.is_deadlocked()) {
    if (auto found = crash_in_flight(snapshot)) return found;
  }
  if (broken != nullptr) return with_stacks(mismatch(snapshot, sites, *broken));

  // Once a rank has been stopped, its peers can neither finish a collective nor end in order.
  const bool was_stopped = snapshot.has(Phase::stopped);
  const std::vector<int> blamed = snapshot.ranks_to_blame();
  for (const int rank : blamed) {
    const RankState& state = snapshot.ranks[rank];
    // It may have failed only because its peers never joined the call.
    if (snapshot.failed_with_peers(rank) && snapshot.pending_call(rank) != nullptr) continue;
    if (!was_stopped || (state.phase == Phase::failed && !state.failure->communicating)) {
      return crash(rank);
    }
    break;
  }
  if (const auto absence = snapshot.absence()) return with_stacks(missing(sites, *absence));
  if (!was_stopped) {
    // What is left failed in a call, for a reason of the call's own, or died late.
    if (!blamed.empty()) return crash(blamed.front());
    for (int rank = 0; rank < snapshot.size(); ++rank) {
      if (snapshot.ranks[rank].failure) return crash(rank);
    }
    if (snapshot.is_deadlocked()) return with_stacks(hang(snapshot));
  }
  if (timed_out && !std::ranges::all_of(snapshot.ranks, &RankState::has_ended)) {
    return with_stacks(timeout(snapshot, *timed_out));
  }
  return std::nullopt;
}

}  // namespace rankcheck::watch
