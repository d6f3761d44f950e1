// What the probe saw one rank do. docs/files.md describes the files.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/support/files.h"
#include "harness/trace/events.h"

namespace rankcheck {

inline constexpr int kTraceFormat = 1;

using OptimizerState = std::map<std::string, TensorData>;

struct ParameterStep {
  std::string name;
  TensorData before;
  std::optional<TensorData> gradient;  ///< As the optimizer consumed it.
  TensorData after;
  OptimizerState state_before = {};
  OptimizerState state_after = {};
  bool is_borrowed = false;  ///< This rank does not optimize it. It is a copy of another rank's.
};

/// One call of the model.
struct Forward {
  Ids ids;
  double loss = 0;
  std::string batch_device = "cpu";
  std::string weight_device = "cpu";
  std::string weight_dtype = "float32";
  std::string logits_dtype = "float32";
  int steps_done = 0;                       ///< In this launch, here and below.
  std::optional<TensorData> inputs = {};    ///< If the job augments them.
  std::vector<ParameterStep> buffers = {};  ///< Before and after the call. They have no gradient.
  std::optional<TensorData> dropout = {};   ///< What the hidden units were multiplied by.
};

/// An optimizer step, or the overflow that took its place.
struct Step {
  std::vector<Forward> micro_batches;  ///< The training calls since the step before.
  std::vector<ParameterStep> parameters;
  double learning_rate = 0;
  std::optional<double> loss_scale = {};
  bool skipped = false;
  std::vector<ParameterStep> buffers = {};  ///< Before the first micro-batch, and after the last.

  [[nodiscard]] std::vector<const ParameterStep*> parameters_and_buffers() const;
  /// Among both.
  [[nodiscard]] const ParameterStep* find(std::string_view name) const;
  [[nodiscard]] Ids ids() const;
};

struct Claim {
  std::string name;
  TensorData value;
  int steps_done = 0;
  bool mid_step = false;  ///< Made between a step's first micro-batch and its update.
};

/// Paths, here and below, are relative to the launch's checkpoint folder.
struct CheckpointClaim {
  std::string path;
  int steps_done = 0;
};

struct Trace {
  std::vector<std::string> devices;  ///< Those that the rank was given. Empty if it never started.
  bool watches_files = false;
  bool connected = false;
  std::vector<Step> steps;
  std::vector<Forward> unfinished_step;  ///< Training calls after the last step.
  std::vector<Forward> evaluations;
  std::vector<Claim> claims;
  std::vector<CheckpointClaim> checkpoints;
  std::vector<std::string> written_files;
  /// For each operation on a checkpoint's file, the steps done. Only under `kill-in-save`.
  std::vector<int> file_operations;
  std::optional<std::string> disruption;  ///< What struck this rank, such as "was killed".
  int disrupted_step = 0;                 ///< The steps that were done by then.
  std::vector<Collective> collectives;
  bool ends_in_collective = false;   ///< Nothing but an error follows the last collective.
  std::optional<std::string> error;  ///< What the trainer threw.
  /// What the trainer asked of the virtual GPUs or the probe, and they cannot do.
  std::optional<std::string> unsupported;
  bool finished = false;  ///< The trainer returned.
  /// Why the rest of the trace cannot be read. What came before it is kept.
  std::optional<std::string> damage;
};

/// Never throws on bad bytes. A last line without its newline is still being written, or was
/// when the rank died, and is left out.
Trace parse_trace(std::string_view events, std::string_view tensor_bytes);

/// A rank that has written nothing has an empty trace.
Trace read_trace(const fs::path& launch_folder, int rank);

/// By rank.
std::vector<Trace> read_traces(const fs::path& launch_folder, int processes);

}  // namespace rankcheck
