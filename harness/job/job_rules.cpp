#include "harness/job/job_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "harness/job/limits.h"
#include "harness/job/parallel_rules.h"
#include "harness/support/choices.h"
#include "harness/support/rank_set.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

using Conflict = std::optional<JobConflict>;

/// A conflict that holds at the job's rank count, and may not at another.
Conflict at_rank_count(const Job& job, std::string key, std::string_view message) {
  return {{std::move(key), fmt::format("at {}, {}", count_of(job.ranks, "rank"), message)}};
}

Conflict too_late(const Job& job, std::string key) {
  return at_rank_count(
      job, std::move(key),
      fmt::format("must be below the job's number of steps, {}", job.total_steps()));
}

Conflict check_combinations(const Job& job) {
  constexpr const char* kNeedsMlp = "needs model.architecture = \"mlp\"";
  if (job.model.rare_branch && job.model.architecture != Architecture::language) {
    return {{"model.rare_branch", "needs model.architecture = \"language\""}};
  }
  if (job.validation && job.model.architecture != Architecture::mlp) {
    if (job.validation->auc) return {{"validation.auc", kNeedsMlp}};
    if (job.validation->unordered_keys) return {{"validation.unordered_keys", kNeedsMlp}};
  }
  if (job.model.architecture != Architecture::mlp) {
    if (job.model.batch_norm) return {{"model.batch_norm", kNeedsMlp}};
    if (job.model.freeze_step) return {{"model.freeze_step", kNeedsMlp}};
    if (job.model.dropout) return {{"model.dropout", kNeedsMlp}};
    if (job.data.augment) return {{"data.augment", kNeedsMlp}};
  }
  if (job.model.architecture != Architecture::transformer) {
    constexpr const char* kNeedsTransformer = "needs model.architecture = \"transformer\"";
    if (job.model.blocks != ModelSpec().blocks) return {{"model.blocks", kNeedsTransformer}};
    if (job.model.experts > 0) return {{"model.experts", kNeedsTransformer}};
    if (job.model.label_smoothing > 0) return {{"model.label_smoothing", kNeedsTransformer}};
    if (job.parallel) return {{"parallel", kNeedsTransformer}};
  }
  if (job.model.batch_norm && job.accumulation > 1) {
    return {{"model.batch_norm", "needs accumulation = 1"}};
  }
  if (job.validation && job.validation->mid_step && job.accumulation == 1) {
    return {{"validation.mid_step", "needs an accumulation of 2 or more"}};
  }
  if (job.data.streamed) {
    if (job.data.shuffle) return {{"data.streamed", "needs data.shuffle = false"}};
    if (job.model.batch_norm) return {{"data.streamed", "needs model.batch_norm = false"}};
  }
  if (job.checkpoint && job.checkpoint->resume_ranks != ResumeRanks::same) {
    constexpr const char* kKey = "checkpoint.resume_ranks";
    if (!job.checkpoint->resume_step) return {{kKey, "needs checkpoint.resume_step"}};
    if (job.data.streamed) return {{kKey, "needs data.streamed = false"}};
  }
  if (!job.data.shuffle) {
    constexpr const char* kNeedsShuffle = "needs data.shuffle = true";
    if (job.data.compare_seeds) return {{"data.compare_seeds", kNeedsShuffle}};
    if (job.data.custom_sampler) return {{"data.custom_sampler", kNeedsShuffle}};
  }
  return std::nullopt;
}

Conflict check_optimizer(const Job& job) {
  const OptimizerSpec& spec = job.optimizer;
  const OptimizerSpec defaults;
  if (spec.algorithm == Algorithm::adamw) {
    if (spec.momentum == defaults.momentum) return std::nullopt;
    return {{"optimizer.momentum", "needs optimizer.algorithm = \"sgd\"; adamw has beta1"}};
  }
  constexpr const char* kNeedsAdamW = "needs optimizer.algorithm = \"adamw\"";
  if (spec.beta1 != defaults.beta1) return {{"optimizer.beta1", kNeedsAdamW}};
  if (spec.beta2 != defaults.beta2) return {{"optimizer.beta2", kNeedsAdamW}};
  if (spec.epsilon != defaults.epsilon) return {{"optimizer.epsilon", kNeedsAdamW}};
  return std::nullopt;
}

Conflict check_sizes(const Job& job) {
  const auto check_set = [&](const char* key, std::string_view set, int samples, int fewest) {
    if (samples >= fewest && samples <= kMaxSamples) return Conflict();
    return at_rank_count(job, key,
                         fmt::format("the {} set's size is {}, and must be from {} to {}", set,
                                     samples, fewest, kMaxSamples));
  };
  if (auto conflict = check_set("data.samples_per_rank", "training", job.training_samples(), 1)) {
    return conflict;
  }
  if (job.validation) {
    const int fewest = job.validation->auc ? 2 : 1;  // An AUC needs a sample of each class.
    if (auto conflict = check_set("validation.samples_per_rank", "validation",
                                  job.validation_samples(), fewest)) {
      return conflict;
    }
    if (job.validated_samples() < fewest) {
      return at_rank_count(job, "validation.drop_last", "it leaves too few validation samples");
    }
  }
  const int steps = job.total_steps();
  if (steps > kMaxSteps) {
    return at_rank_count(
        job, "epochs", fmt::format("the job has {} steps, and the limit is {}", steps, kMaxSteps));
  }
  if (job.schedule.warmup_steps >= steps) return too_late(job, "schedule.warmup_steps");
  if (job.model.freeze_step >= steps) return too_late(job, "model.freeze_step");
  const int last_batch = ((job.training_samples() - 1) % job.samples_per_step()) + 1;
  if (job.model.batch_norm && last_batch < std::max({2, job.ranks, resumed_job(job).ranks})) {
    return at_rank_count(job, "model.batch_norm",
                         "an epoch's last step needs a sample for every rank, and two in all");
  }
  return std::nullopt;
}

bool name_has(const CheckpointSpec& spec, std::string_view field) {
  return spec.name.find(field) != std::string::npos;
}

Conflict check_checkpoint_name(const Job& job) {
  if (!job.checkpoint) return std::nullopt;
  constexpr std::array<std::string_view, 3> kFields = {"{step}", "{epoch}", "{val_loss}"};
  constexpr const char* kKey = "checkpoint.name";

  const std::string_view name = job.checkpoint->name;
  if (name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos || name == "." ||
      name == "..") {
    return {{kKey, "must be the name of a file, with no slash"}};
  }
  if (name.size() > kMaxNameBytes) {
    return {{kKey, fmt::format("is longer than {} bytes", kMaxNameBytes)}};
  }
  for (std::size_t start = name.find_first_of("{}"); start != std::string_view::npos;) {
    const std::size_t end = std::min(name.find('}', start), name.size() - 1) + 1;
    const std::string_view field = name.substr(start, end - start);
    if (std::ranges::find(kFields, field) == kFields.end()) {
      return {{kKey, unknown_name("field", field, kFields)}};
    }
    start = name.find_first_of("{}", end);
  }
  if (name_has(*job.checkpoint, "{val_loss}") && !job.validation) {
    return {{kKey, "{val_loss} needs a [job.validation] table"}};
  }
  return std::nullopt;
}

Conflict check_is_save(const Job& job, const char* key, int steps_done) {
  const int steps = job.total_steps();
  const int interval = save_interval(job);
  if (steps_done > 0 && steps_done % interval == 0 && steps_done < steps) return std::nullopt;
  RankSet saves;
  for (int done = interval; done < steps; done += interval) saves.insert(done);
  return at_rank_count(
      job, key,
      fmt::format("must be a step after which a checkpoint is saved, before the end at {}; {}",
                  steps,
                  saves.empty() ? "there is none" : "the choices are " + describe_numbers(saves)));
}

Conflict check_saves(const Job& job) {
  if (!job.checkpoint) return std::nullopt;
  const CheckpointSpec& spec = *job.checkpoint;
  const int steps = job.total_steps();
  const int interval = save_interval(job);
  if (interval > steps) {
    return at_rank_count(job, "checkpoint.every_steps",
                         fmt::format("the job ends after step {}, so nothing is saved", steps));
  }

  // {val_loss} does not set names apart: two losses may agree to 4 decimals.
  const auto epoch_of = [&](int steps_done) { return (steps_done - 1) / job.steps_per_epoch(); };
  for (int next = 2 * interval; next <= steps && !name_has(spec, "{step}"); next += interval) {
    if (name_has(spec, "{epoch}") && epoch_of(next - interval) != epoch_of(next)) continue;
    return at_rank_count(
        job, "checkpoint.name",
        fmt::format("the saves after steps {} and {} could get the same name; put {{step}} in it",
                    next - interval, next));
  }

  return spec.resume_step ? check_is_save(job, "checkpoint.resume_step", *spec.resume_step)
                          : std::nullopt;
}

Conflict check_disruption(const Job& job, const Disruption& disruption) {
  // The runner knows a checkpoint that was never reported by its name in the main launch.
  if (disruption.is_fatal() && job.checkpoint && name_has(*job.checkpoint, "{val_loss}")) {
    return {{"disruption.kind", "needs a checkpoint.name without {val_loss}"}};
  }
  if (disruption.kind == DisruptionKind::infinity && !job.skip_non_finite) {
    return {{"disruption.kind", "needs skip_non_finite = true, for precisions with no loss scale"}};
  }
  if (!disruption.strikes_a_save()) {
    return disruption.step < job.total_steps() ? std::nullopt : too_late(job, "disruption.step");
  }
  if (!job.checkpoint) return {{"disruption.kind", "needs a [job.checkpoint] table"}};
  return check_is_save(job, "disruption.step", disruption.step);
}

}  // namespace

std::optional<JobConflict> find_conflict(const Job& job,
                                         const std::optional<Disruption>& disruption) {
  if (Conflict conflict = check_combinations(job)) return conflict;
  if (Conflict conflict = find_parallel_conflict(job, disruption)) return conflict;
  // The sizes come before the saves, whose arithmetic relies on them.
  for (const auto check : {check_optimizer, check_checkpoint_name, check_sizes, check_saves}) {
    if (Conflict conflict = check(job)) return conflict;
  }
  return disruption ? check_disruption(job, *disruption) : std::nullopt;
}

}  // namespace rankcheck
