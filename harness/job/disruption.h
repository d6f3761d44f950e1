// Trouble that comes to a launch from outside, whatever the trainer. docs/files.md has what
// a sound trainer does about each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "harness/support/json.h"

namespace rankcheck {

enum class DisruptionKind : std::uint8_t {
  kill,
  stop,
  sigterm,
  kill_in_save,
  full_disk,
  slow_disk,
  slow_rank,
  infinity,
};

template <>
struct Names<DisruptionKind> {
  static constexpr auto names = name_list("kill", "stop", "sigterm", "kill-in-save", "full-disk",
                                          "slow-disk", "slow-rank", "infinity");
};

struct Disruption {
  DisruptionKind kind = DisruptionKind::kill;
  std::optional<int> rank = {};
  /// It strikes once so many steps are done: in the save that follows them, or else in the first
  /// forward pass of the next step.
  int step = 1;
  /// In place of that forward pass, just before this one of the collectives from then on.
  std::optional<int> collective = {};
  double seconds = 1;  ///< How long a rank is stopped or slow.
  /// Under `kill-in-save`, the file operation after which the rank dies. The runner tries each in
  /// turn, once a launch without any has counted them.
  std::optional<int> operation = {};

  [[nodiscard]] bool strikes_a_save() const {
    using enum DisruptionKind;
    return kind == kill_in_save || kind == full_disk || kind == slow_disk;
  }

  /// Whether the launch is not expected to reach its end.
  [[nodiscard]] bool is_fatal() const {
    using enum DisruptionKind;
    return kind != slow_disk && kind != slow_rank && kind != infinity;
  }

  /// The longest that it holds a launch up.
  [[nodiscard]] double delay_s() const {
    using enum DisruptionKind;
    return kind == stop || kind == slow_disk || kind == slow_rank ? seconds : 0;
  }

  /// A disk is every rank's. Anything else strikes the last rank, unless it names one that exists.
  [[nodiscard]] bool strikes(int candidate, int processes) const {
    if (!rank && strikes_a_save()) return true;
    return candidate == std::min(rank.value_or(processes), processes - 1);
  }
};

RANKCHECK_JSON_FIELDS(Disruption, kind, rank, step, collective, seconds, operation)

}  // namespace rankcheck
