// What the command and the ranks of a stage tell each other. The spec is the launch's job file.
// A rank's trace has a line {"event": NAME, "value": VALUE} for each of these:
//
//   "activity": Activity         now and then, while it moves on
//   "sighting": Sighting
//   "collective", "link", "arithmetic": figures, which replace its earlier ones for the same work
//   "error": what it threw       "device_error": why its device then failed a trivial kernel
//   "finished": the time that its threads waited for a core, as a share of the time that they ran
#pragma once

#include <utility>

#include "harness/trace/hardware.h"

namespace rankcheck {
namespace validate {

enum class Dependence : std::uint8_t {
  device,     ///< Nothing but its own device can hold the rank up.
  transport,  ///< It is in a collective or a copy.
  ranks,      ///< It waits for the others to catch up.
};

}  // namespace validate

template <>
struct Names<validate::Dependence> {
  static constexpr auto names = name_list("device", "transport", "ranks");
};

namespace validate {

using Pair = std::pair<int, int>;

/// Pairs with no rank in common, which copy at the same time.
using Round = std::vector<Pair>;

/// A stage goes through its work in sweeps: at least `sweeps` of them, and on for `seconds`.
struct StageSpec {
  Stage stage = Stage::inventory;
  int sweeps = 1;
  double seconds = 0;
  double pulse_s = 1;  ///< How often a rank reports its activity.

  std::vector<std::string> dtypes;
  std::vector<std::int64_t> counts;       ///< Elements for each rank, checked in every dtype.
  std::vector<std::int64_t> timed_bytes;  ///< Rising. These are checked and timed, in float32.
  int most_calls = 1;                     ///< In one try of a collective. Large ones have fewer.

  std::vector<Round> rounds;
  std::int64_t link_bytes = 0;
  int copies = 1;  ///< In each direction of a pair, in each sweep.

  int matrix_size = 0;
  int model_width = 0;
  int products = 1;  ///< Queued and timed together, to hide the cost of starting one.
};

struct Activity {
  Dependence on = Dependence::device;
  std::string what = "starting";
  std::optional<int> peer = {};
};

/// What a rank finds on its host.
struct Sighting {
  Host host;
  std::string boot_id = {};                ///< Tells apart hosts that have the same name.
  std::optional<Device> device = {};       ///< Once it has answered.
  std::optional<std::string> absent = {};  ///< Why the rank can have no device.
};

RANKCHECK_JSON_FIELDS(StageSpec, stage, sweeps, seconds, pulse_s, dtypes, counts, timed_bytes,
                      most_calls, rounds, link_bytes, copies, matrix_size, model_width, products)
RANKCHECK_JSON_FIELDS(Activity, on, what, peer)
RANKCHECK_JSON_FIELDS(Sighting, host, boot_id, device, absent)

}  // namespace validate
}  // namespace rankcheck
