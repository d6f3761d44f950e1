#include "harness/checks/liveness/endings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <tuple>

#include "harness/checks/liveness/crashes.h"
#include "harness/support/text.h"

namespace rankcheck::watch {
namespace {

using Knot = CallLog::Knot;
using Ranks = std::span<const RankState>;

constexpr const char* kSameCalls =
    "every rank must issue the same collectives: move this one out of what only some ranks run";
constexpr const char* kSameSteps =
    "give all ranks the same number of batches and let them stop together, or train under Join";

const Call* pending_call(Ranks ranks, std::span<const Knot> knots, int rank) {
  for (const Knot& knot : knots) {
    if (knot.issued.contains(rank)) return &knot.issued.at(rank);
  }
  const RankState& state = ranks[rank];
  if (state.open_transfer) return &*state.open_transfer;
  // A transfer that has its other half can still be stuck, behind another in its stream. That
  // shows only in a rank that is seen to be idle. On a real GPU, it may be connecting for seconds.
  const bool may_be_busy = state.stall && state.stall->may_be_busy;
  return state.ends_in_call && state.last_call->transfer && !may_be_busy ? &*state.last_call
                                                                         : nullptr;
}

/// What each rank is doing, with its stack. Ranks that do the same share their lines.
std::string who_does_what(Ranks ranks, std::span<const Knot> knots) {
  std::vector<std::string> activities;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const RankState& state = ranks[rank];
    const Call* call = pending_call(ranks, knots, rank);
    std::string activity = state.is_waiting() ? "waiting" : "running";
    if (state.connecting) activity += " in init_process_group";
    if (state.life == Life::unseen) activity = "not connected yet";
    if (state.has_ended()) activity = state.failure ? "failed" : "finished";
    if (call != nullptr)
      activity += (state.life == Life::running ? " in " : " after ") + call->signature;
    if (state.step) activity += ", after " + count_of(*state.step, "step");
    const std::optional<Place>& place = state.failure ? state.failure : state.stall;
    const Source source = call != nullptr ? call->source : std::nullopt;
    if (source && (!place || place->source != source)) activity += "\n  issued at " + *source;
    for (const std::string& frame : place ? place->stack : std::vector<std::string>()) {
      activity += "\n  " + frame;
    }
    activities.push_back(std::move(activity));
  }
  return describe_activities(activities);
}

Breakdown mismatch(Ranks ranks, const CallLog& calls, const Knot& knot) {
  // The odd one out: few ranks share its call, no other has been at its line, and it is no barrier.
  const auto usualness = [&](const auto& entry) {
    const auto& [rank, call] = entry;
    const auto is_same = [&, &own = call](const auto& e) {
      return e.second.signature == own.signature;
    };
    return std::tuple(std::ranges::count_if(knot.issued, is_same),
                      !calls.is_own_line(rank, call.source), call.operation == "barrier", -rank);
  };
  const auto& [rank, odd] = *std::ranges::min_element(knot.issued, {}, usualness);
  const auto& [peer, usual] = *std::ranges::find_if(
      knot.issued, [&, &own = odd](const auto& e) { return e.second.signature != own.signature; });
  const char* likely = odd.step != usual.step ? kSameSteps : kSameCalls;
  if (odd.source == usual.source && odd.operation == usual.operation) {
    likely = "pass the same shape, dtype and options on every rank: pad what differs";
  } else if (odd.step == usual.step && !calls.is_own_line(rank, odd.source)) {
    likely = "the ranks take different paths here, or have different numbers of batches";
  }
  return {{.check = Check::collectives,
           .kind = "mismatch",
           .rank = rank,
           .step = odd.step,
           .message = fmt::format("{}issues {} where rank {} issues {}",
                                  is_deadlocked(ranks, calls) ? "hangs in a deadlock: it " : "",
                                  odd.signature, peer, usual.signature),
           .likely = likely,
           .source = odd.source},
          knot.lineup};
}

std::optional<Breakdown> missing(Ranks ranks, const CallLog& calls, std::span<const Knot> knots) {
  const auto describe = [&](int rank, int issuer, const Call& call) {
    const bool is_uneven = !calls.is_own_line(issuer, call.source);
    return Finding{.check = Check::collectives,
                   .kind = "missing",
                   .rank = rank,
                   .step = call.step,
                   .message = fmt::format("finished without the {} that rank {} hangs in",
                                          call.signature, issuer),
                   .likely = is_uneven ? kSameSteps : kSameCalls,
                   .source = call.source};
  };
  for (const Knot& knot : knots) {
    for (const int rank : knot.absent) {
      if (ranks[rank].life != Life::finished) continue;
      return Breakdown{describe(rank, knot.issued.begin()->first, knot.issued.begin()->second),
                       knot.lineup};
    }
  }
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const std::optional<Call>& call = ranks[rank].open_transfer;
    if (!call || !(ranks[rank].is_waiting() || ranks[rank].failure)) continue;
    const int peer = call->transfer->peer(static_cast<int>(ranks.size())).value_or(rank);
    if (ranks[peer].life != Life::finished) continue;
    Finding finding = describe(peer, rank, *call);
    finding.likely = "give every send a receive, and every receive a send";
    return Breakdown{finding};
  }
  return std::nullopt;
}

Breakdown hang(Ranks ranks, std::span<const Knot> knots) {
  const auto rank =
      static_cast<int>(std::ranges::find_if(ranks, &RankState::is_waiting) - ranks.begin());
  const Call* call = pending_call(ranks, knots, rank);
  Finding finding{.check = Check::completion,
                  .kind = "hang",
                  .rank = rank,
                  .step = ranks[rank].step,
                  .message = "hangs in a deadlock: every live rank waits for another",
                  .likely = "all ranks must make groups, and use them, in the same order",
                  .source = ranks[rank].stall->source};
  if (ranks[rank].connecting) finding.likely = "every rank must call init_process_group";
  if (call != nullptr && call->transfer) {
    finding.likely = "let one side receive first, or use batch_isend_irecv";
    if (!ranks[rank].open_transfer) {
      finding.likely =
          "on NCCL, batch transfers that wait for each other with batch_isend_irecv, and let all "
          "of a group's ranks take part in its first call";
    }
  }
  return {finding, knots.empty() ? std::nullopt : std::optional(knots.front().lineup)};
}

Breakdown timeout(Ranks ranks, const std::string& what) {
  const auto is_busy = [](const RankState& each) {
    return !each.has_ended() && !each.is_waiting();
  };
  const auto busy = std::ranges::find_if(ranks, is_busy);
  const auto rank = static_cast<int>(busy == ranks.end() ? 0 : busy - ranks.begin());
  const RankState& state = ranks[rank];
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
std::optional<Breakdown> crash_in_flight(Ranks ranks, std::span<const Knot> knots) {
  for (const Knot& knot : knots) {
    for (const auto& [rank, call] : knot.issued) {
      if (!call.handling || call.handling->communicating) continue;
      std::vector<RankState> as_thrown(ranks.begin(), ranks.end());
      as_thrown[rank].failure = call.handling;
      return Breakdown{describe_crash(as_thrown, rank)};
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_deadlocked(Ranks ranks, const CallLog& calls) {
  const auto is_still = [](const RankState& each) { return each.has_ended() || each.is_waiting(); };
  if (!std::ranges::all_of(ranks, is_still)) return false;
  const std::vector<Knot> knots = calls.knots();
  const bool some_have_ended = std::ranges::any_of(ranks, &RankState::has_ended);
  bool has_cause = false;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const RankState& state = ranks[rank];
    if (!state.is_waiting()) continue;
    // Ranks that connect sleep between their attempts, and others may be idle on a slow disk.
    const bool is_pending = pending_call(ranks, knots, rank) != nullptr;
    if (!is_pending && !(state.connecting && some_have_ended) && !state.stall->makes_group) {
      return false;
    }
    has_cause = has_cause || is_pending || some_have_ended;
  }
  return has_cause;
}

bool all_wait_in_knots(Ranks ranks, const CallLog& calls) {
  const std::vector<Knot> knots = calls.knots();
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const auto has_it = [&](const Knot& knot) { return knot.issued.contains(rank); };
    if (ranks[rank].is_waiting() && std::ranges::none_of(knots, has_it)) return false;
  }
  return true;
}

bool some_may_be_busy(Ranks ranks, const CallLog& calls) {
  const std::vector<Knot> knots = calls.knots();
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const RankState& state = ranks[rank];
    const Call* call = pending_call(ranks, knots, rank);
    const bool has_gone_on = state.is_waiting() && state.stall->may_be_busy && call != nullptr &&
                             call->source != state.stall->source;
    if (has_gone_on && call->transfer) return true;
  }
  return false;
}

std::optional<Breakdown> find_breakdown(Ranks ranks, const CallLog& calls,
                                        const std::optional<std::string>& timed_out) {
  const std::vector<Knot> knots = calls.knots();
  const auto with_stacks = [&](Breakdown breakdown) {
    breakdown.finding.detail = who_does_what(ranks, knots);
    return breakdown;
  };
  const auto broken = std::ranges::find_if(knots, &Knot::is_mismatch);
  if (broken != knots.end() || is_deadlocked(ranks, calls)) {
    if (auto crash = crash_in_flight(ranks, knots)) return crash;
  }
  if (broken != knots.end()) return with_stacks(mismatch(ranks, calls, *broken));

  // Once a rank has been stopped, its peers can neither finish a collective nor end in order.
  const bool was_stopped = std::ranges::count(ranks, Life::stopped, &RankState::life) > 0;
  if (const std::optional<int> rank = first_to_fail(ranks, knots)) {
    const RankState& state = ranks[*rank];
    if (!was_stopped || (state.life == Life::failed && !state.failure->communicating)) {
      return Breakdown{describe_crash(ranks, *rank)};
    }
  }
  if (auto breakdown = missing(ranks, calls, knots)) return with_stacks(*breakdown);
  if (!was_stopped) {
    // What is left failed in a call, for a reason of the call's own.
    if (const std::optional<int> rank = first_to_fail(ranks, {})) {
      return Breakdown{describe_crash(ranks, *rank)};
    }
    const auto failed =
        std::ranges::find_if(ranks, [](const auto& r) { return r.failure.has_value(); });
    if (failed != ranks.end()) {
      return Breakdown{describe_crash(ranks, static_cast<int>(failed - ranks.begin()))};
    }
    if (is_deadlocked(ranks, calls)) return with_stacks(hang(ranks, knots));
  }
  if (timed_out && !std::ranges::all_of(ranks, &RankState::has_ended)) {
    return with_stacks(timeout(ranks, *timed_out));
  }
  return std::nullopt;
}

}  // namespace rankcheck::watch
