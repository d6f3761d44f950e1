// What one rank of a run of `compare --resume` has recorded, from its checkpoint on.
// python/rankcheck/_probe/restarts writes it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/trace/recording.h"

namespace rankcheck::compare {

/// A tensor or a number that two runs can have bit for bit.
struct Item {
  std::string name = {};
  Digest digest = 0;
  std::optional<double> value = {};  ///< If it is one finite number.
  bool is_used = true;               ///< Its model has been called or saved.
  Sketch sketch = {};                ///< Of an input in floating point, less the batch's mean.
  Source source = {};
};

using Items = std::vector<Item>;

/// The steps of all optimizers that follow one set of backward passes, just before they are taken.
struct Update {
  int step = 0;  ///< Counted from the start of this run.
  Source source = {};
  bool is_skipped = false;
  Items weights = {};  ///< Of all models. Copies of one model have the same names.
  Items buffers = {};
  Items averages = {};  ///< Of the weights, in a model or not. Only the first update has them.
  Items optimizer_state = {};  ///< As "bias's exp_avg", at each optimizer's first step here.
  Items options = {};          ///< Of the optimizers, such as the weight decay.
  Items rates = {};
  Items loss_scale = {};
  Items inputs = {};
  Items losses = {};
  Items gradients = {};
  Items generators = {};
};

struct Restart {
  int updates_before = 0;  ///< Those that are not recorded.
  std::vector<Update> updates = {};
  bool ran_out = false;  ///< The script ended by itself.
  bool sets_seed = true;
  std::map<std::string, Values> forecasts = {};  ///< By scheduler, the rates that it gives next.
  Recording sketches = {};                       ///< Their steps are places in `updates`.

  // Only the run that looks for the checkpoint has these.
  bool has_saved = false;
  bool has_optimizer = false;
  std::vector<std::string> files = {};  ///< Those of the checkpoint that may hold tensors.
};

using Restarts = std::vector<Restart>;  ///< By rank.

/// Throws HarnessError if a rank's is absent or damaged.
Restarts read_restarts(const fs::path& run_folder, int ranks);

}  // namespace rankcheck::compare
