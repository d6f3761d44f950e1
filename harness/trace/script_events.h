// The events of a watched process's trace, as python/rankcheck/_probe/digests writes them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "harness/trace/events.h"

namespace rankcheck::watch {

inline constexpr int kWatchTraceFormat = 1;

/// The events that have no fields.
enum class Milestone : std::uint8_t {
  python,     ///< An interpreter has loaded the probe.
  surplus,    ///< The command starts its own ranks, so this copy of it is not needed.
  connected,  ///< `init_process_group` has returned.
  training,   ///< The first backward pass or step has begun.
  resumed,    ///< The rank has gone on since its last stall.
  finish,
  stop,  ///< By --steps.
};

struct Start {
  int format = 0;
  int pid = 0;
  int copy = 0;  ///< Of the command.
  int rank = 0;  ///< A guess, from the environment.
};

/// The process has turned out to be a rank.
struct RankClaim {
  int rank = 0;
  int size = 0;
  bool connecting = false;
};

struct Unwatchable {
  std::string why;
  Source source = {};
};

/// A launch on trial has come to train in one process.
struct Alone {
  bool has_written = false;
};

struct DataParallel {
  int devices = 0;
};

/// The last collective threw.
struct Refusal {
  bool unsent = true;  ///< Its arguments were the cause, and not a peer.
};

struct Stall : Location {};
struct Error : Location {};
struct Exit : Location {};  ///< By `sys.exit` with a failure, which may yet be caught.

struct Parameter {
  std::string name;
  int group = 0;
  std::vector<std::int64_t> shape = {};
  std::string dtype = "float32";
  std::string device = "cpu";
  WeightId id = 0;
  bool in_model = true;       ///< Unlike a master copy, or a slice of flattened weights.
  bool random = true;         ///< Its first values look so.
  ExchangeSet exchanges = 0;  ///< Those that gave it its first values.
  FirstUse first_use = {};
  Digest state = 0;  ///< The optimizer's, before its first step.
  // What DDP, FSDP or a DTensor declares.
  std::optional<std::vector<int>> replicas = {};  ///< The ranks that hold the same values.
  std::vector<int> partners = {};                 ///< Those, and the ones with its other shards.
  std::vector<int> data_partners = {};            ///< Those of them that are to see other data.
  bool under_ddp = false;
};

struct Optimizer {
  std::string optimizer;  ///< A key that is the same on all ranks.
  Source source = {};
  std::vector<Parameter> parameters = {};
  /// The names of the models' parameters, if some that get gradients are in no optimizer: they
  /// are then copied from its tensors, or sent by other ranks.
  std::vector<std::string> model_parameters = {};
  bool has_spare_devices = false;  ///< The machine has a GPU for each rank.
  bool is_sharded = false;         ///< It is a ZeroRedundancyOptimizer.
  bool follows_load = false;       ///< The script has loaded a checkpoint before.
};

/// What the script's models show of how it trains.
struct Model {
  std::vector<std::string> parallelism = {};  ///< "ddp", "fsdp" or "tp", as wrappers declare.
  std::vector<std::string> dtypes = {};       ///< Those of 16 bits that it computes in.
};

/// Of all the gradients of a step.
struct Gradients {
  Digest digest = 0;
  std::optional<double> total = {};
  std::optional<double> norm = {};
};

/// A clip of gradients that carried the loss scale.
struct Clip {
  double limit = 0;
  std::optional<double> norm = {};
  std::string parameter = {};
  bool scale_was_read = false;
  Source source = {};
};

/// A scheduler's step between two backward passes of one optimizer step.
struct EarlySchedule {
  int position = 0;
  int length = 0;  ///< Of the schedule, or 0.
  Source source = {};
};

struct EvalMode {
  std::string layer;
  bool evaluated = false;  ///< The model has been through an evaluation.
  Source source = {};
};

/// An optimizer's step, or the overflow that took its place.
struct Step {
  std::string optimizer;
  int step = 0;
  Source source = {};
  bool skipped = false;
  std::vector<double> rates = {};  ///< By parameter group.

  std::optional<double> scaler_scale = {};  ///< Of the scaler that made the step.
  std::optional<double> loss_scale = {};    ///< That the last backward pass really carried.
  bool unscaled = false;                    ///< A scaler has divided the gradients.
  std::optional<double> fused_scale = {};   ///< What the optimizer itself divides them by.

  int passes = 0;  ///< Backward passes since the last step of any optimizer.
  int all_passes = 0;
  Source backward = {};
  std::optional<double> loss = {};  ///< Summed over the passes.
  bool has_no_finite_loss = false;  ///< In any of them, and not because of a loss scale.
  bool is_given_gradient = false;   ///< Some pass began at activations, and not at a loss.
  ExchangeSet loss_exchanges = 0;   ///< Those whose results have fed a pass.
  Source cut_off = {};         ///< Where its model runs, if no pass has ever reached its outputs.
  std::string reduction = {};  ///< "mean", "sum of means", or empty if unknown.
  bool discarded = false;      ///< A pass's gradients were cleared before the next.
  std::optional<Clip> clip = {};
  std::optional<EarlySchedule> early_schedule = {};
  std::optional<EvalMode> eval_mode = {};
  Digest batch = 0;
  bool joined = false;      ///< It has been through a Join, so its steps are its own count.
  bool split_data = false;  ///< A sampler splits its data over all ranks, and it has no wrapper.
  bool reloaded = false;    ///< A checkpoint has replaced the weights that the last step left.

  Gradients arrived = {};      ///< From the last backward pass.
  Gradients used = {};         ///< By the first clip or else by the step.
  bool has_gradients = false;  ///< Even if they are zeros.
  bool has_gradient_outside_sample = false;
  // By parameter. `whole` is not sampled, and only some steps have it.
  std::vector<Digest> gradients = {};
  std::vector<ExchangeSet> gradient_exchanges = {};
  std::vector<Digest> before = {};
  std::vector<Digest> after = {};
  std::vector<Digest> whole = {};
  std::vector<Digest> model_weights = {};  ///< Before the step, by `model_parameters`.
  // Indices of parameters.
  std::vector<int> stale = {};
  std::vector<int> bad_gradients = {};
  std::vector<int> bad_weights = {};
  std::vector<int> spoiled = {};  ///< Finite after the last step, and NaN before this one.

  std::shared_ptr<const Optimizer> of = {};  ///< The last "optimizer" event with its key.

  [[nodiscard]] const Parameter& parameter(std::size_t index) const {
    return of->parameters.at(index);
  }
  [[nodiscard]] double rate_of(std::size_t index) const { return rates.at(parameter(index).group); }
};

/// An optimizer's weights as the script ends.
struct FinalWeights {
  std::string optimizer;
  std::vector<Digest> digests = {};  ///< By parameter. 0 for one that is gone or not finite.
  std::vector<Digest> whole = {};    ///< The same, and not sampled.
  bool reloaded = false;             ///< As a step's.
};

/// A parameter that got gradients, none of which an optimizer has applied.
struct Unserved {
  std::string name;
  Source source = {};     ///< Of its model's call.
  Source optimizer = {};  ///< Where the one that holds it was made.
  int passes = 0;
  int rounds = 0;  ///< Stretches between two steps, of any optimizer, in which it got one.
  int steps = 0;   ///< Of its own optimizer.
  bool fed = false;
  bool scheduled = false;
  bool changed = false;
  bool stray = false;  ///< No model has it among its parameters.
};

struct UnservedReport {
  int passes = 0;
  std::vector<Unserved> parameters = {};
};

/// One batch, with a digest for each sample.
struct Samples {
  std::vector<Digest> rows;
  Source source = {};
};

/// The start of one pass over training data.
struct Epoch {
  std::string data;
  std::optional<std::string> shuffler = {};  ///< What is meant to shuffle it.
  Digest order = 0;
  int workers = 0;
  std::vector<Digest> batches = {};  ///< One from each worker, and the next.
  Source source = {};
  int steps_ago = 0;
};

using Event = std::variant<Milestone, Start, RankClaim, Unwatchable, Alone, DataParallel,
                           Collective, Refusal, Stall, Error, Exit, Model, Optimizer, Step,
                           FinalWeights, UnservedReport, Samples, Epoch, FileAccess>;

/// Throws on an unknown event, or a value of the wrong type.
Event read_event(const Json& event);

}  // namespace rankcheck::watch

template <>
struct rankcheck::Names<rankcheck::watch::Milestone> {
  static constexpr auto names =
      name_list("python", "surplus", "connected", "training", "resumed", "finish", "stop");
};
