#include "harness/checks/liveness/snapshot.h"

#include <algorithm>
#include <tuple>

namespace rankcheck {

RankSnapshot::RankSnapshot(std::vector<RankState> states, std::vector<Wait> open)
    : ranks(std::move(states)), waits(std::move(open)) {
  std::erase_if(waits, [&](const Wait& wait) {
    const Collective& call = wait.call();
    return call.is_transfer() && call.steps_done != ranks[wait.rank()].step.value_or(0);
  });
}

bool RankSnapshot::has(Phase phase) const {
  return std::ranges::count(ranks, phase, &RankState::phase) > 0;
}

const Wait* RankSnapshot::wait_of(int rank) const {
  const auto found =
      std::ranges::find_if(waits, [&](const Wait& wait) { return wait.issued.contains(rank); });
  return found == waits.end() ? nullptr : &*found;
}

const Wait* RankSnapshot::mismatch() const {
  const auto found = std::ranges::find_if(waits, &Wait::is_mismatch);
  return found == waits.end() ? nullptr : &*found;
}

/// A rank that crashed or was stopped may have been about to issue the call. A receive may be
/// posted and never needed, so it counts only once its rank waits or has failed.
std::optional<RankSnapshot::Absence> RankSnapshot::absence() const {
  for (const Wait& wait : waits) {
    const RankState& issuer = ranks[wait.rank()];
    if (wait.call().is_transfer() && !issuer.is_waiting() && !issuer.failure) continue;
    for (const int rank : wait.absent) {
      if (ranks[rank].phase == Phase::finished) return Absence{rank, &wait};
    }
  }
  return std::nullopt;
}

std::optional<int> RankSnapshot::rank_at_work() const {
  const auto found = std::ranges::find_if(ranks, &RankState::is_at_work);
  return found == ranks.end() ? std::nullopt : std::optional<int>(found - ranks.begin());
}

/// A transfer that has its other half can still be stuck, behind another in its stream. That shows
/// only in a rank that is known to be idle: on a real GPU, it may be connecting for seconds.
const Collective* RankSnapshot::pending_call(int rank) const {
  if (const Wait* wait = wait_of(rank)) return &wait->issued.at(rank);
  const RankState& state = ranks[rank];
  const bool may_be_busy = state.stall && state.stall->may_be_busy;
  const bool is_in_transfer = state.last_call && state.last_call->is_transfer() && !may_be_busy;
  return is_in_transfer ? &*state.last_call : nullptr;
}

bool RankSnapshot::cannot_complete(const Wait& wait) const {
  return wait.is_mismatch() ||
         std::ranges::any_of(wait.absent, [&](int rank) { return ranks[rank].has_ended(); });
}

/// Starts from all the waiting ranks, and drops each that some rank outside them could release.
std::set<int> RankSnapshot::deadlocked_ranks() const {
  std::set<int> stuck;
  for (int rank = 0; rank < size(); ++rank) {
    if (ranks[rank].is_waiting()) stuck.insert(rank);
  }
  const auto is_stuck = [&](int rank) { return stuck.contains(rank); };
  const bool some_have_ended = std::ranges::any_of(ranks, &RankState::has_ended);
  const bool some_are_in_calls =
      std::ranges::any_of(stuck, [&](int rank) { return pending_call(rank) != nullptr; });
  const auto may_go_on = [&](int rank) {
    if (wait_of(rank) != nullptr) {
      return std::ranges::none_of(waits, [&](const Wait& wait) {
        return wait.issued.contains(rank) &&
               (cannot_complete(wait) || std::ranges::any_of(wait.absent, is_stuck));
      });
    }
    // It is not known whom these wait for, so any rank at work may be the one. Ranks that connect
    // sleep between their attempts, and others may be idle on a slow disk.
    const bool needs_peer =
        pending_call(rank) != nullptr || (ranks[rank].connecting && some_have_ended) ||
        (ranks[rank].stall->makes_group && (some_have_ended || some_are_in_calls));
    return !needs_peer || rank_at_work().has_value();
  };
  while (std::erase_if(stuck, may_go_on) > 0) continue;
  return stuck;
}

bool RankSnapshot::is_deadlocked() const {
  const auto live = size() - std::ranges::count_if(ranks, &RankState::has_ended);
  return live > 0 && std::ssize(deadlocked_ranks()) == live;
}

bool RankSnapshot::failed_with_peers(int rank) const {
  const RankState& state = ranks[rank];
  return state.phase != Phase::died && state.failure->communicating &&
         !(state.last_call && state.last_call->refused);
}

/// An error of a rank's own comes before a death, which a launcher may have dealt out. A death
/// closes connections under the peers, so their errors in communication are only its echo.
std::vector<int> RankSnapshot::ranks_to_blame() const {
  std::vector<int> failed;
  for (int rank = 0; rank < size(); ++rank) {
    if (ranks[rank].failure && !ranks[rank].died_late) failed.push_back(rank);
  }
  const auto has_died = [&](int rank) { return ranks[rank].phase == Phase::died; };
  if (std::ranges::any_of(failed, has_died)) {
    std::erase_if(failed, [&](int rank) { return failed_with_peers(rank); });
  }
  std::ranges::stable_sort(failed, {}, [&](int rank) {
    return std::tuple(failed_with_peers(rank), has_died(rank), ranks[rank].failure->time);
  });
  return failed;
}

}  // namespace rankcheck
