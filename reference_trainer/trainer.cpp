#include "reference_trainer/trainer.h"

#include <ATen/ATen.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "reference_trainer/parallel/split_model.h"
#include "reference_trainer/precision.h"
#include "reference_trainer/snapshot.h"
#include "reference_trainer/step.h"

namespace reference {
namespace {

using rankcheck::Job;
using rankcheck::Model;
using rankcheck::Samples;
using rankcheck::Session;

std::unique_ptr<Weights> make_weights(Session& session, Model& model, const World& world,
                                      const std::optional<Mesh>& mesh, const Parts& parts) {
  if (mesh) return parts.split_weights(model, session.job(), world, *mesh);
  if (session.job().sharding) return parts.sharded_weights(model, session, world);
  return std::make_unique<Weights>(model, session.job(), world);
}

std::unique_ptr<Strategy> make_strategy(const Job& job, const Model& model, const World& world,
                                        const Parts& parts) {
  if (job.strategy == rankcheck::Strategy::dp) return parts.data_parallel(model, world);
  // Sharded and split weights average their gradients themselves.
  if (job.strategy == rankcheck::Strategy::single || job.sharding || job.parallel)
    return std::make_unique<Strategy>(model, world);
  return parts.distributed(model, world, parts.reducer(model.named_parameters(), world));
}

/// Every rank runs this same loop. Ranks differ in their samples, even in how many they have, but
/// no collective sits under a condition on which they could disagree.
class Trainer {
 public:
  Trainer(Session& session, const Parts& parts);

  void run();

 private:
  /// Returns false if the job is to stop early.
  bool finish_epoch();
  void take_step(Window& window);
  at::Tensor run_whole_model(const Window& window);
  void apply_gradients();
  void freeze_if_due();
  void validate();
  void save();
  void resume(const std::filesystem::path& path);

  Session& session_;
  const Job& job_;
  World world_;
  std::optional<Mesh> mesh_;  ///< If the job splits the model.
  std::unique_ptr<Preemption> preemption_;
  Datasets data_;
  std::shared_ptr<Model> model_;
  /// Moves and casts the model, so it comes before all that refers to it.
  std::unique_ptr<Weights> weights_;
  std::unique_ptr<StatisticsPool> statistics_;
  std::unique_ptr<Strategy> strategy_;
  std::unique_ptr<Optimizer> optimizer_;
  std::unique_ptr<LossScaler> scaler_;
  std::unique_ptr<Sampler> sampler_;
  std::unique_ptr<Loader> loader_;
  std::unique_ptr<Augmenter> augmenter_;
  std::function<decltype(loss_weight)> weigh_loss_;
  std::unique_ptr<Evaluator> evaluator_;
  std::unique_ptr<Logger> logger_;
  std::unique_ptr<Checkpointer> checkpointer_;
  std::optional<SplitModel> split_model_;
  Progress progress_;
};

Trainer::Trainer(Session& session, const Parts& parts)
    : session_(session),
      job_(session.job()),
      world_(parts.world(session)),
      mesh_(job_.parallel ? std::optional(make_mesh(session, world_)) : std::nullopt),
      preemption_(parts.preemption(job_, world_)),
      data_(parts.data(session, world_)),
      model_(session.model()),
      weights_(make_weights(session, *model_, world_, mesh_, parts)),
      statistics_(parts.statistics(world_)),
      strategy_(make_strategy(job_, *model_, world_, parts)),
      optimizer_(parts.optimizer(job_, *weights_, weights_->make_algorithm(session))),
      scaler_(parts.scaler(job_)),
      sampler_(parts.sampler(job_, mesh_ ? mesh_->data.rank() : world_.rank())),
      loader_(job_.data.streamed ? parts.stream(job_, world_, data_.training)
                                 : std::make_unique<SampledLoader>(data_.training, *sampler_)),
      augmenter_(parts.augmenter(job_, world_.rank())),
      weigh_loss_(parts.weigh_loss),
      evaluator_(parts.evaluator(job_, world_)),
      logger_(parts.logger(session, world_)),
      checkpointer_(parts.checkpointer(job_, world_)) {
  model_->synchronize_batch_norm(std::bind_front(&StatisticsPool::pool, statistics_.get()));
  if (mesh_) split_model_.emplace(session, parts, *mesh_, *weights_, *scaler_);
}

void Trainer::run() {
  model_->train();
  if (const auto checkpoint = session_.resume_from()) {
    resume(*checkpoint);
  } else {
    validate();  // If validation is broken, find out now and not an epoch from now.
  }

  int steps_into_epoch = progress_.steps % job_.steps_per_epoch();
  for (int epoch = progress_.steps / job_.steps_per_epoch(); epoch < job_.epochs; ++epoch) {
    loader_->start(epoch, std::exchange(steps_into_epoch, 0));
    if (!finish_epoch()) break;
  }
  checkpointer_->finish();
}

bool Trainer::finish_epoch() {
  while (true) {
    Window window = loader_->next();
    take_step(window);
    if (window.ends_epoch) validate();
    const bool must_stop = preemption_->is_due();
    if (must_stop || checkpointer_->is_due(progress_)) save();
    if (must_stop || window.ends_epoch) return !must_stop;
  }
}

void Trainer::take_step(Window& window) {
  freeze_if_due();
  augmenter_->apply(window, progress_.steps);
  augmenter_->seed_dropout(world_.device(), progress_.steps);
  const at::Tensor local_loss = split_model_ ? split_model_->run(window) : run_whole_model(window);
  weights_->pass_gradients_to_masters();
  apply_gradients();
  ++progress_.steps;
  logger_->log(progress_.steps, "loss", world_.all_gather(local_loss).mean());
}

/// Computes the scaled gradient of the mean loss over all targets of the step. Returns this rank's
/// loss, weighted so that the mean of the ranks' is that mean loss.
at::Tensor Trainer::run_whole_model(const Window& window) {
  const Step step = make_step(*model_, job_.precision, job_.model.step_output);
  at::Tensor local_loss = at::zeros({}, world_.device());
  for (int pass = 0; pass < job_.accumulation; ++pass) {
    // A rank that has run out of micro-batches still comes here, since validating is collective.
    if (pass == 1 && job_.validation && job_.validation->mid_step) validate();
    if (pass >= std::ssize(window.micro_batches)) continue;

    const Samples& batch = window.micro_batches[pass];
    const at::Tensor loss = loss_of(strategy_->run(step, batch)) * weigh_loss_(job_, batch, window);
    if (&batch == &window.micro_batches.back()) strategy_->before_last_backward(loss);
    scaler_->backward(loss);
    local_loss = local_loss + loss.detach();
  }
  strategy_->average_gradients();
  return local_loss;
}

/// The order matters: look for overflow, unscale, and only then clip and update.
void Trainer::apply_gradients() {
  const std::vector<at::Tensor> gradients = optimizer_->gradients();
  const bool overflowed =
      scaler_->skips() && weights_->on_any_shard(scaler_->overflowed(gradients));
  if (scaler_->enabled() || overflowed) session_.report_loss_scale(scaler_->scale(), overflowed);
  if (overflowed) {
    optimizer_->skip();
  } else {
    scaler_->unscale(gradients);
    optimizer_->update();
  }
  weights_->refresh_model();
  scaler_->update(overflowed);
  optimizer_->clear_gradients();
}

void Trainer::freeze_if_due() {
  if (job_.model.freeze_step && progress_.steps >= *job_.model.freeze_step)
    weights_->freeze("input");
}

void Trainer::validate() {
  if (!job_.validation) return;
  std::vector<Samples> batches;
  for (const Rows& rows : sampler_->validation_batches())
    batches.push_back(data_.validation.select(rows));
  const rankcheck::NamedTensors metrics = evaluator_->run(*model_, *strategy_, batches);
  for (const auto& metric : metrics) logger_->log(progress_.steps, metric.key(), metric.value());
  progress_.val_loss = metrics["val_loss"].item<double>();
}

void Trainer::save() {
  const std::filesystem::path path =
      session_.checkpoint_folder() / logger_->run_name() / checkpointer_->file_name(progress_);
  const Snapshot snapshot{.progress = progress_,
                          .weights = weights_->state(),
                          .optimizer = optimizer_->state(),
                          .scaler = scaler_->state()};
  checkpointer_->save(split_model_ ? split_model_->with_all_stages(snapshot) : snapshot, path);
  session_.report_checkpoint(path);
}

void Trainer::resume(const std::filesystem::path& path) {
  const Snapshot snapshot = checkpointer_->load(path);
  progress_ = snapshot.progress;
  freeze_if_due();
  weights_->load(snapshot.weights);
  optimizer_->load(snapshot.optimizer);
  scaler_->load(snapshot.scaler);
}

}  // namespace

void train(Session& session, const Parts& parts) { Trainer(session, parts).run(); }

rankcheck::Trainer description() {
  using enum rankcheck::Strategy;
  using enum rankcheck::Precision;
  using enum rankcheck::Feature;
  return {
      .name = "reference",
      .train = [](Session& session) { train(session, Parts{}); },
      .strategies = {single, dp, ddp},
      .precisions = {fp32, fp16, bf16, fp16_weights, bf16_weights},
      .features = {accumulation,
                   clipping,
                   schedule,
                   uneven_data,
                   validation,
                   auc,
                   checkpoints,
                   checkpoint_names,
                   resume,
                   custom_sampler,
                   drop_last,
                   unordered_keys,
                   sharding,
                   hybrid_sharding,
                   batch_norm,
                   freezing,
                   streamed_data,
                   augmentation,
                   skip_non_finite,
                   mid_step_validation,
                   interim_metrics,
                   background_checkpoints,
                   resized_resume,
                   dropout,
                   tensor_parallel,
                   sequence_parallel,
                   pipeline_parallel,
                   context_parallel,
                   expert_parallel,
                   recomputation,
                   resharding,
                   unused_parameters,
                   short_batches,
                   ordered_data,
                   mid_epoch_checkpoints},
  };
}

}  // namespace reference
