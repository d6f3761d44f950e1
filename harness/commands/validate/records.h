// Runs one stage's ranks, and reads what they recorded.
#pragma once

#include <functional>
#include <string_view>

#include "harness/launch/machines.h"
#include "harness/trace/stage_messages.h"

namespace rankcheck::validate {

struct RankRecord {
  RankEnd end = {};
  Activity activity = {};  ///< The last that it reported.
  std::optional<Sighting> sighting = {};
  std::vector<CollectiveFigures> collectives = {};
  std::vector<LinkFigures> links = {};  ///< Those into this rank.
  std::vector<ArithmeticFigures> arithmetic = {};
  std::optional<std::string> error = {};
  std::optional<std::string> device_error = {};
  std::optional<double> core_wait = {};  ///< Set once it has finished.
};

struct Records {
  std::vector<RankRecord> ranks;
  /// The timeout, if no rank moved on for so long.
  std::optional<double> stalled_s = {};

  [[nodiscard]] bool finished() const;
  /// Whether some rank had to wait for a core so often that its timings are not the hardware's.
  [[nodiscard]] bool busy() const;
};

/// A last line without its newline is left out.
RankRecord parse_record(std::string_view events);

/// `launch` names the job and a folder, which this creates. `machines` have the stage server open.
/// It ends early on an interruption, and calls `tick` a few times a second.
Records run_ranks(Machines& machines, LaunchSpec launch, StageSpec spec, Seconds timeout,
                  const std::function<void()>& tick);

}  // namespace rankcheck::validate
