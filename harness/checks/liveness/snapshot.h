// The ranks at one moment, and the rules that say what has gone wrong with them: who is deadlocked,
// who left a peer waiting, and who is to blame for a crash. Every command asks here, both to decide
// when to stop the ranks and to judge how they ended. The wording of a finding is the caller's.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "harness/checks/liveness/matching.h"

namespace rankcheck {

enum class Phase : std::uint8_t {
  unseen,  ///< No process has claimed the rank yet.
  running,
  finished,
  stopped,  ///< By --steps.
  failed,   ///< By an exception or an exit status.
  died,     ///< Without a word.
};

struct RankState {
  Phase phase = Phase::unseen;
  bool connecting = false;
  std::optional<int> step = {};  ///< The one in progress, once training has begun.
  std::optional<Location> failure = {};
  std::optional<Location> stall = {};  ///< Where it is, if it has recorded nothing for a while.
  std::optional<Collective> last_call = {};  ///< Unless it has done something since.
  Source last_source = {};
  /// It died only after a failed rank's process had gone, as when a launcher ends the others.
  bool died_late = false;

  [[nodiscard]] bool is_waiting() const {
    return phase == Phase::running && stall && stall->waiting;
  }
  [[nodiscard]] bool has_ended() const { return phase != Phase::unseen && phase != Phase::running; }
  [[nodiscard]] bool is_at_work() const { return !has_ended() && !is_waiting(); }
};

struct RankSnapshot {
  /// A rank that has finished without a call that another has issued.
  struct Absence {
    int rank = 0;
    const Wait* wait = nullptr;
  };

  /// Leaves out a transfer if its rank has taken a step since: it does not wait for that.
  RankSnapshot(std::vector<RankState> states, std::vector<Wait> open);

  [[nodiscard]] int size() const { return static_cast<int>(ranks.size()); }
  [[nodiscard]] bool has(Phase phase) const;

  /// These give the first that there is, or else null or nothing.
  [[nodiscard]] const Wait* wait_of(int rank) const;
  [[nodiscard]] const Wait* mismatch() const;
  [[nodiscard]] std::optional<Absence> absence() const;
  [[nodiscard]] std::optional<int> rank_at_work() const;
  [[nodiscard]] std::optional<Lineup> lineup() const {
    return waits.empty() ? std::nullopt : waits.front().lineup;
  }

  /// The call that the rank is in, or may be in.
  [[nodiscard]] const Collective* pending_call(int rank) const;

  /// Its calls differ, or a rank that it needs has ended.
  [[nodiscard]] bool cannot_complete(const Wait& wait) const;

  /// The waiting ranks that can never go on.
  [[nodiscard]] std::set<int> deadlocked_ranks() const;

  /// Whether every live rank is deadlocked. False if no rank is alive.
  [[nodiscard]] bool is_deadlocked() const;

  /// The ranks that failed by themselves, and not because a peer died. The likeliest comes first.
  [[nodiscard]] std::vector<int> ranks_to_blame() const;

  /// Its error came out of waiting for other ranks, so one of those may be the cause.
  [[nodiscard]] bool failed_with_peers(int rank) const;

  std::vector<RankState> ranks;
  std::vector<Wait> waits;  ///< Transfers come last.
};

}  // namespace rankcheck
