// What a trainer is asked to do. A scenario's [job] table and one point of the matrix fill it in.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

namespace rankcheck {

enum class Backend : std::uint8_t {
  gloo,          ///< CPU tensors over Gloo.
  virtual_gpus,  ///< Host memory under CUDA's placement rules, Gloo behind NCCL's rules.
  nccl,          ///< CUDA tensors over NCCL.
  gloo_cuda,     ///< CUDA tensors over Gloo.
};

enum class Strategy : std::uint8_t {
  single,  ///< One process, one device.
  dp,      ///< One process that splits each batch over several devices.
  ddp,     ///< One process per device.
};

enum class Precision : std::uint8_t {
  fp32,
  fp16,          ///< Autocast, with dynamic loss scaling.
  bf16,          ///< Autocast.
  fp16_weights,  ///< A half model, fp32 masters in the optimizer, dynamic loss scaling.
  bf16_weights,  ///< A bfloat16 model, fp32 masters in the optimizer.
};

enum class Architecture : std::uint8_t {
  mlp,          ///< A binary classifier: one target per sample.
  language,     ///< Tied weights, a target per token and unequal lengths.
  transformer,  ///< The same, with blocks and heads to split over ranks. See workload.h.
};

/// What a training step hands back to the loop.
enum class StepOutput : std::uint8_t { loss, dictionary };

enum class Algorithm : std::uint8_t { sgd, adamw };

enum class Decay : std::uint8_t { constant, linear };

/// How many ranks a resumed launch has: the nearest number below or above the job's that divides
/// the same global batch evenly. Where there is none, it has the same number.
enum class ResumeRanks : std::uint8_t { same, fewer, more };

/// Something that a job may ask for and a trainer may lack.
enum class Feature : std::uint8_t {
  accumulation,
  clipping,
  schedule,
  uneven_data,  ///< A training or validation set that the ranks do not divide.
  validation,
  auc,
  checkpoints,
  checkpoint_names,  ///< A name other than "checkpoint-{step}".
  resume,
  custom_sampler,
  drop_last,
  unordered_keys,
  sharding,
  hybrid_sharding,  ///< Shard groups that are smaller than the world.
  batch_norm,
  freezing,
  streamed_data,
  augmentation,
  skip_non_finite,  ///< In a precision that has no loss scale.
  mid_step_validation,
  interim_metrics,
  background_checkpoints,
  resized_resume,
  dropout,  ///< A resumed launch drops what the uninterrupted one did.

  tensor_parallel,
  sequence_parallel,
  pipeline_parallel,
  context_parallel,
  expert_parallel,
  recomputation,
  resharding,  ///< A checkpoint loads in another parallel layout.

  // No case is skipped for these. If a trainer does not declare one and turns out to lack it, the
  // case runs again with a job that does not need it.
  unused_parameters,      ///< Parameters that a step does not use, on some ranks or on any.
  short_batches,          ///< The last batch of an epoch is trained on, even if it is not full.
  ordered_data,           ///< Shuffling can be turned off.
  mid_epoch_checkpoints,  ///< Saves after every so many steps, and not only after an epoch.

  /// No job asks for this. It says that a restart passes over a checkpoint whose marker or pointer
  /// file is not written yet, so that a save need not be atomic.
  completion_markers,
};

struct ModelSpec {
  Architecture architecture = Architecture::mlp;
  /// Adds a layer to the language model that few samples pass through, so that a step uses its
  /// parameter on some ranks and not on others.
  bool rare_branch = false;
  StepOutput step_output = StepOutput::loss;
  /// Adds a BatchNorm layer to the MLP. Its statistics are to be those of the step's global batch.
  bool batch_norm = false;
  /// Once so many steps are done, the trainer freezes the MLP's layer "input".
  std::optional<int> freeze_step = {};
  /// The language model has a layer that no step uses.
  bool unused_parameter = true;
  /// Adds dropout to the MLP. It draws from the default generator of its device.
  bool dropout = false;

  // These three are the Transformer's.
  int blocks = 2;
  int experts = 0;  ///< In each block, in place of its feed-forward layers.
  double label_smoothing = 0;
};

/// The training set has `samples_per_rank * data_ranks() + extra_samples` samples. An epoch uses
/// each once, so its last step may be short, and may leave some ranks without a sample. A trainer
/// may pad that step with samples from earlier ones, as `DistributedSampler` does.
struct DataSpec {
  int samples_per_rank = 16;
  int extra_samples = 0;
  int batch_size = 4;  ///< Per device and micro-batch.
  bool shuffle = true;
  /// The harness launches the job again under another seed, and expects another order.
  bool compare_seeds = false;
  /// If false, the trainer seeds no global generator, so each rank's is its own. The order must
  /// still be one that all ranks share.
  bool seed_globally = true;
  /// The trainer brings a sampler of its own, which shuffles by the epoch that it is told, and
  /// leaves the sharding and the telling to its framework.
  bool custom_sampler = false;
  int loader_workers = 0;  ///< Processes that prefetch batches, for a trainer that has such.
  /// Each process gets a stream of its own, to be read in order. Rank 0's has all the extra
  /// samples, and an epoch lasts until the longest stream has run dry.
  bool streamed = false;
  /// The trainer adds random noise to the MLP's training inputs. Each micro-batch gets its own,
  /// and a resumed launch draws what the uninterrupted one did.
  bool augment = false;
};

/// The optimizer's weights and state are split over the ranks of a group, and a step's gradient
/// reaches each rank for its own shards alone. Groups are runs of consecutive ranks, and each is
/// a replica of the others.
struct ShardingSpec {
  int max_group_size = 0;  ///< 0 makes one group of all ranks. See `Job::shard_group_size`.
};

/// Over how many ranks each kind of parallelism splits the Transformer. `tensor * pipeline *
/// context` ranks hold one replica of the model, and the replicas are data parallel.
struct ParallelSpec {
  int tensor = 1;
  /// Between its tensor-parallel layers, each of those ranks has only a part of each sequence.
  bool sequence = false;
  int pipeline = 1;  ///< Its micro-batches are those of `Job::accumulation`.
  int context = 1;
  int expert = 1;  ///< So many replicas share out the experts. It takes no ranks of its own.
  bool recompute = false;  ///< Each block's activations are computed again in backward.

  bool operator==(const ParallelSpec&) const = default;
  [[nodiscard]] int model_ranks() const { return tensor * pipeline * context; }
};

/// As `torch.optim.SGD` and `torch.optim.AdamW` define them. A trainer may leave biases, norms and
/// embeddings out of the weight decay.
struct OptimizerSpec {
  Algorithm algorithm = Algorithm::adamw;
  double learning_rate = 0.01;
  double weight_decay = 0;
  double momentum = 0;  ///< SGD only.
  double beta1 = 0.9;   ///< AdamW only, as are the next two.
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// Update `k` (from 0, not counting skipped steps) multiplies the learning rate by
/// `(k + 1) / (warmup_steps + 1)` while `k < warmup_steps`, and after that by 1, or, under linear
/// decay, by `(total_steps - k) / (total_steps - warmup_steps)`. A trainer may also warm up by
/// `k / warmup_steps` or by `(k + 1) / warmup_steps`.
struct ScheduleSpec {
  Decay decay = Decay::constant;
  int warmup_steps = 0;
};

/// As `torch.amp.GradScaler`: an overflow halves the scale, a clean interval doubles it. A trainer
/// may keep settings of its own.
struct LossScaleSpec {
  double initial = 1024;
  int growth_interval = 2000;
};

/// A trainer validates when it likes, at least once, over the whole validation set. It
/// reports "val_loss", the mean over all targets, and, if asked, "val_auc".
struct ValidationSpec {
  int samples_per_rank = 12;
  int extra_samples = 0;
  bool auc = false;  ///< The MLP only.
  /// Leaves out the samples at the end that do not fill a batch on every device.
  bool drop_last = false;
  /// The trainer also reports "val_score", the mean of the MLP's scores, and its odd ranks log the
  /// metrics in reverse order, as code that walks a set of names may.
  bool unordered_keys = false;
  /// The trainer also validates inside each step, after its first micro-batch.
  bool mid_step = false;
  /// The trainer also computes the metrics over all ranks after their first batches, as for a
  /// progress bar, and does not report those.
  bool interim = false;
};

struct CheckpointSpec {
  /// Saves after every so many steps, skipped ones too; 0 saves after each epoch's validation.
  int every_steps = 0;
  /// The name, to which the trainer may add an extension. `{step}` is the number of steps done,
  /// `{epoch}` the index of the last step's epoch, `{val_loss}` the latest one to 4 decimals. The
  /// default is only a suggestion.
  std::string name = "checkpoint-{step}";
  /// The harness launches the job again from the checkpoint saved after this many steps.
  std::optional<int> resume_step;
  ResumeRanks resume_ranks = ResumeRanks::same;
  /// Training goes on while the file is written. It holds the state at `report_checkpoint`, and is
  /// whole by the time the trainer returns.
  bool background = false;
  /// The layout of the resumed launch, if it has another. Its ranks are as many.
  std::optional<ParallelSpec> resume_parallel = {};
};

/// The gradient of a step is that of the mean loss over all targets in its global batch: every
/// micro-batch of every device.
struct Job {
  Backend backend = Backend::gloo;
  Strategy strategy = Strategy::ddp;
  Precision precision = Precision::fp32;
  int ranks = 1;  ///< Processes under `ddp`, devices under `dp`.
  std::uint64_t seed = 0;

  int epochs = 2;
  int accumulation = 1;             ///< Micro-batches per step.
  std::optional<double> clip_norm;  ///< As `torch.nn.utils.clip_grad_norm_`.
  /// A step whose gradient is not finite is skipped, even in a precision with no loss scale.
  bool skip_non_finite = false;
  ModelSpec model;
  DataSpec data;
  OptimizerSpec optimizer;
  ScheduleSpec schedule;
  LossScaleSpec loss_scale;
  std::optional<ShardingSpec> sharding;
  std::optional<ValidationSpec> validation;
  std::optional<CheckpointSpec> checkpoint;
  std::optional<ParallelSpec> parallel = {};

  [[nodiscard]] int processes() const { return strategy == Strategy::ddp ? ranks : 1; }
  /// How many ranks share one replica of the model, and with it their samples.
  [[nodiscard]] int model_ranks() const { return parallel ? parallel->model_ranks() : 1; }
  /// The number of replicas, each of which has samples of its own.
  [[nodiscard]] int data_ranks() const { return std::max(ranks / model_ranks(), 1); }
  [[nodiscard]] int training_samples() const {
    return (data.samples_per_rank * data_ranks()) + data.extra_samples;
  }
  [[nodiscard]] int validation_samples() const {
    return validation ? (validation->samples_per_rank * ranks) + validation->extra_samples : 0;
  }
  /// How many of the validation samples, from the first on, the metrics cover.
  [[nodiscard]] int validated_samples() const {
    const int rest = validation_samples() % (data.batch_size * ranks);
    return validation_samples() - (validation && validation->drop_last ? rest : 0);
  }
  [[nodiscard]] int samples_per_step() const {
    return data.batch_size * data_ranks() * accumulation;
  }
  [[nodiscard]] int steps_per_epoch() const {
    // The longest stream sets the pace, as if every process had that many samples.
    const int samples =
        training_samples() + (data.streamed ? data.extra_samples * (processes() - 1) : 0);
    return (samples + samples_per_step() - 1) / samples_per_step();
  }
  [[nodiscard]] int total_steps() const { return epochs * steps_per_epoch(); }
  /// The largest number that divides the processes and is within `sharding`'s limit; else 1.
  [[nodiscard]] int shard_group_size() const {
    if (!sharding) return 1;
    int size = sharding->max_group_size > 0 ? sharding->max_group_size : processes();
    while (processes() % size != 0) --size;
    return size;
  }
  [[nodiscard]] bool scales_loss() const {
    return precision == Precision::fp16 || precision == Precision::fp16_weights;
  }
  [[nodiscard]] bool has_master_weights() const {
    return precision == Precision::fp16_weights || precision == Precision::bf16_weights;
  }
};

}  // namespace rankcheck
