// The files in a case's folder: what the runner and the ranks leave for the judge.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/support/files.h"
#include "harness/support/json.h"

namespace rankcheck {

/// A case launches its job once, and again for each thing that needs a second run to compare.
enum class LaunchKind : std::uint8_t {
  main,
  resumed,
  reseeded,
  disrupted,  ///< One that a disruption ends. There may be several, which are numbered.
  recovered,  ///< From the latest checkpoint of the disrupted launch with its number.
};

template <>
struct Names<LaunchKind> {
  static constexpr auto names = name_list("main", "resumed", "reseeded", "disrupted", "recovered");
};

/// How a rank's process ended.
enum class Ending : std::uint8_t {
  stopped,    ///< It was still at work when the runner ended the launch.
  returned,   ///< Its trainer returned.
  threw,      ///< Its trainer threw; the trace has the error.
  exited,     ///< It exited on its own, with status `code`.
  signalled,  ///< It died of signal `code`.
};

template <>
struct Names<Ending> {
  static constexpr auto names = name_list("stopped", "returned", "threw", "exited", "signalled");
};

struct RankEnd {
  int rank = 0;
  Ending ending = Ending::stopped;
  int code = 0;
};

struct SavedCheckpoint {
  std::string path;  ///< Relative to the launch's checkpoint folder.
  int step = 0;      ///< The job's steps that were done.
};

/// What the runner saw of a launch from outside.
struct Outcome {
  std::vector<RankEnd> ends;  ///< By rank.
  /// The timeout in seconds, if the launch ran into it.
  std::optional<double> timed_out_after_s = {};
  /// Of a disrupted launch: the last checkpoint whose final name exists, as a restart would pick.
  std::optional<SavedCheckpoint> latest = {};
};

RANKCHECK_JSON_FIELDS(RankEnd, rank, ending, code)
RANKCHECK_JSON_FIELDS(SavedCheckpoint, path, step)
RANKCHECK_JSON_FIELDS(Outcome, ends, timed_out_after_s, latest)

inline fs::path inputs_file(const fs::path& case_folder) {
  return case_folder / "inputs.safetensors";
}
inline fs::path launch_folder(const fs::path& case_folder, LaunchKind kind, int number = 0) {
  const bool is_numbered = kind == LaunchKind::disrupted || kind == LaunchKind::recovered;
  return case_folder / name_of(kind) += is_numbered ? "-" + std::to_string(number) : "";
}

inline fs::path job_file(const fs::path& launch) { return launch / "job.json"; }
inline fs::path disruption_file(const fs::path& launch) { return launch / "disruption.json"; }
inline fs::path outcome_file(const fs::path& launch) { return launch / "outcome.json"; }
inline fs::path checkpoints_folder(const fs::path& launch) { return launch / "checkpoints"; }

struct RankFiles {
  RankFiles(const fs::path& launch, int rank)
      : log(launch / ("rank-" + std::to_string(rank) + ".log")),
        events(fs::path(log).replace_extension(".trace")),
        tensors(fs::path(log).replace_extension(".tensors")),
        copies(fs::path(log).replace_extension(".checkpoints")) {}

  [[nodiscard]] fs::path copy(int steps_done) const { return copies / std::to_string(steps_done); }

  fs::path log;
  fs::path events;
  fs::path tensors;
  /// A trainer may overwrite or remove a checkpoint. So this has a folder for each one that the
  /// rank reported, named after the steps done, with a copy under the same relative path.
  fs::path copies;
};

}  // namespace rankcheck
