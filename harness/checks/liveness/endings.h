// Why a run broke off: a crash, collectives that do not match, a deadlock or the deadline. Blames
// the rank and the line that started it, and not those that it took down.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/checks/liveness/calls.h"
#include "harness/findings/finding.h"

namespace rankcheck::watch {

enum class Life : std::uint8_t {
  unseen,  ///< No process has claimed the rank yet.
  running,
  finished,
  stopped,  ///< By --steps.
  failed,   ///< By an exception or an exit status.
  died,     ///< Without a word.
};

struct RankState {
  Life life = Life::unseen;
  bool connecting = false;
  std::optional<int> step = {};  ///< The one in progress, once training has begun.
  std::optional<Place> failure = {};
  std::optional<Place> stall = {};  ///< Where it is, if it has recorded nothing for a while.
  std::optional<Call> last_call = {};
  bool ends_in_call = false;               ///< It has done nothing since that call.
  std::optional<Call> open_transfer = {};  ///< One of this step that lacks its other half.
  Source last_source = {};
  /// It died only after a failed rank's process had gone, as when a launcher ends the others.
  bool died_late = false;

  [[nodiscard]] bool is_waiting() const { return life == Life::running && stall && stall->waiting; }
  [[nodiscard]] bool has_ended() const { return life != Life::unseen && life != Life::running; }
};

/// Every live rank stands idle in a call that waits for another rank, and there is such a rank.
bool is_deadlocked(std::span<const RankState> ranks, const CallLog& calls);

/// Of a deadlock: no rank is in it by a send, a receive or a rendezvous, which may merely be slow.
bool all_wait_in_knots(std::span<const RankState> ranks, const CallLog& calls);

/// Of a deadlock: a rank on a real GPU has gone on from its unfinished call, and may be computing.
bool some_may_be_busy(std::span<const RankState> ranks, const CallLog& calls);

struct Breakdown {
  Finding finding;
  std::optional<Lineup> lineup = {};
};

/// `timed_out` says what ran out, if anything did.
std::optional<Breakdown> find_breakdown(std::span<const RankState> ranks, const CallLog& calls,
                                        const std::optional<std::string>& timed_out);

}  // namespace rankcheck::watch
