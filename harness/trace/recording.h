// What one rank of one of `compare`'s runs has recorded. python/rankcheck/_probe/sketches writes
// it, and its pieces.py says what a sketch is.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/support/files.h"
#include "harness/trace/events.h"

namespace rankcheck::compare {

using Sketch = Values;  ///< Empty if the tensor is not finite.

/// The rank's piece of a parameter or a buffer, at one step.
struct PieceRecord {
  std::string name;            ///< Of the whole tensor, in the reference.
  std::string region = "all";  ///< The same for the replicas of a piece.
  std::int64_t count = 1;      ///< Of its elements.
  std::int64_t whole_count = 1;
  int step = 0;
  bool is_buffer = false;
  bool is_aligned = true;  ///< The step had all the inputs that it was to be given.
  Sketch values = {};      ///< A parameter's before the step, and a buffer's after it.
  std::optional<Sketch> gradient = {};
  std::optional<Sketch> update = {};  ///< From a gradient that is the same in every run.
  double rate = 0;
  Source source = {};
};

/// The result of a small reduction over the ranks that follows an evaluation.
struct Metric {
  Source source = {};
  int step = 0;
  Values values = {};
  bool is_aligned = true;
};

/// The samples of the rank's first epoch.
struct EpochSamples {
  std::string identity;  ///< What tells them apart, such as their contents or their indices.
  std::vector<Digest> samples = {};
  int batch_size = 0;
  Source source = {};
};

/// In the order of their returns. A batch is one with no name and no outputs.
struct ModuleCall {
  std::string name = {};
  int step = 0;
  Sketch inputs = {};
  Sketch outputs = {};
};

/// How the script turned out to share the one rank's work out.
struct Split {
  int data_rank = 0;  ///< Ranks that work on one batch have the same.
  int data_size = 1;
  bool has_same_batch = true;    ///< Together they have as many samples a step as one rank has.
  bool splits_batch = false;     ///< Each has a part of those.
  bool takes_turns = false;      ///< That part is some of the one rank's micro-batches.
  bool splits_sequence = false;  ///< It is a part of every sample.
};

struct Recording {
  std::vector<PieceRecord> tensors = {};
  std::map<std::string, double> clipped_norms = {};  ///< By step, the norm before clipping.
  bool communicates_in_step = false;
  bool gathers_activations = false;
  bool reduces_counts = false;
  bool loss_is_sum = false;
  bool loses_pace = false;       ///< A step has not had as many backward passes as the reference's.
  bool has_taken_coins = false;  ///< Single random numbers of the reference's, unlike its own.
  std::vector<std::string> optimizer_settings = {};  ///< Sorted, and without the learning rates.
  Values losses = {};                                ///< The rank's own, for each backward pass.
  double roundoff = 0;                               ///< Of the coarsest dtype that it computes in.
  std::vector<std::string> changes = {};             ///< What was turned off, such as "dropout".
  std::vector<std::string> unplaced = {};  ///< Tensors with no counterpart in the reference.
  std::vector<std::string> guesses = {};   ///< Those whose place in it is a guess.
  std::vector<std::string> misses = {};    ///< Inputs that could not be replaced.
  std::map<std::string, std::vector<Digest>> noise = {};  ///< By line, each step's, sorted.
  std::vector<Digest> dropout_states = {};
  std::vector<Metric> metrics = {};
  std::vector<EpochSamples> epochs = {};
  std::vector<ModuleCall> calls = {};
  std::vector<ModuleCall> evaluations = {};  ///< The calls without gradients.
  std::vector<ModuleCall> batches = {};
  Split split = {};
};

using Recordings = std::vector<Recording>;  ///< By rank.

/// Throws HarnessError if a rank's is absent or damaged.
Recordings read_recordings(const fs::path& run_folder, int ranks);

}  // namespace rankcheck::compare
