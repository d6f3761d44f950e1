// What a job asks of its trainer and of the runner, beyond its keys.
#include "harness/job/job_rules.h"
#include "harness/job/limits.h"
#include "harness/job/parallel_rules.h"

namespace rankcheck {

std::vector<Feature> needed_features(const Job& job, const std::optional<Disruption>& disruption) {
  std::vector<Feature> features;
  const auto need = [&](Feature feature, bool needed) {
    if (needed) features.push_back(feature);
  };
  need(Feature::accumulation, job.accumulation > 1);
  need(Feature::clipping, job.clip_norm.has_value());
  need(Feature::schedule, job.schedule.decay != Decay::constant || job.schedule.warmup_steps > 0);
  need(Feature::uneven_data,
       (job.training_samples() % job.data_ranks() != 0 && !job.data.streamed) ||
           job.validation_samples() % job.ranks != 0);
  need(Feature::validation, job.validation.has_value());
  need(Feature::auc, job.validation && job.validation->auc);
  need(Feature::checkpoints, job.checkpoint.has_value());
  need(Feature::checkpoint_names, job.checkpoint && job.checkpoint->name != CheckpointSpec().name);
  need(Feature::resume,
       job.checkpoint && (job.checkpoint->resume_step || (disruption && disruption->is_fatal())));
  need(Feature::custom_sampler, job.data.custom_sampler);
  need(Feature::drop_last, job.validation && job.validation->drop_last);
  need(Feature::unordered_keys, job.validation && job.validation->unordered_keys);
  need(Feature::sharding, job.sharding.has_value());
  need(Feature::hybrid_sharding, job.sharding && job.shard_group_size() < job.processes());
  need(Feature::batch_norm, job.model.batch_norm);
  need(Feature::freezing, job.model.freeze_step.has_value());
  need(Feature::streamed_data, job.data.streamed);
  need(Feature::augmentation, job.data.augment);
  need(Feature::skip_non_finite, job.skip_non_finite && !job.scales_loss());
  need(Feature::mid_step_validation, job.validation && job.validation->mid_step);
  need(Feature::interim_metrics, job.validation && job.validation->interim);
  need(Feature::background_checkpoints, job.checkpoint && job.checkpoint->background);
  need(Feature::resized_resume, resumed_job(job).ranks != job.ranks);
  need(Feature::dropout, job.model.dropout);

  const ParallelSpec first = job.parallel.value_or(ParallelSpec());
  const ParallelSpec later = resumed_job(job).parallel.value_or(ParallelSpec());
  need(Feature::tensor_parallel, first.tensor > 1 || later.tensor > 1);
  need(Feature::sequence_parallel, first.sequence || later.sequence);
  need(Feature::pipeline_parallel, first.pipeline > 1 || later.pipeline > 1);
  need(Feature::context_parallel, first.context > 1 || later.context > 1);
  need(Feature::expert_parallel, first.expert > 1 || later.expert > 1);
  need(Feature::recomputation, first.recompute || later.recompute);
  need(Feature::resharding, first != later);
  return features;
}

std::optional<std::string> find_undefined(const Job& job,
                                          const std::optional<Disruption>& disruption) {
  if (disruption && disruption->collective && job.processes() == 1) {
    return "the disruption waits for a collective, and one process needs none";
  }
  if (job.model.batch_norm && job.strategy == Strategy::dp && job.ranks > 1) {
    return "the replicas of one process cannot share BatchNorm's statistics";
  }
  if (job.model.dropout && job.strategy == Strategy::dp && job.ranks > 1) {
    return "the replicas of one process draw their dropout in no fixed order";
  }
  return job.parallel ? find_misfit(job) : std::nullopt;
}

int save_interval(const Job& job) {
  const int every_steps = job.checkpoint.value().every_steps;
  return every_steps > 0 ? every_steps : job.steps_per_epoch();
}

Job resumed_job(const Job& job) {
  if (job.checkpoint && job.checkpoint->resume_parallel) {
    return in_layout(job, *job.checkpoint->resume_parallel);
  }
  const ResumeRanks wanted = job.checkpoint ? job.checkpoint->resume_ranks : ResumeRanks::same;
  if (wanted == ResumeRanks::same || job.strategy == Strategy::single) return job;
  const int batch = job.data.batch_size * job.ranks;
  const int direction = wanted == ResumeRanks::more ? 1 : -1;
  for (int ranks = job.ranks + direction; ranks >= 1 && ranks <= kMaxRanks; ranks += direction) {
    if (batch % ranks != 0) continue;
    Job resized = job;
    resized.ranks = ranks;
    resized.data.batch_size = batch / ranks;
    resized.data.samples_per_rank = job.training_samples() / ranks;
    resized.data.extra_samples = job.training_samples() % ranks;
    if (job.validation) {
      resized.validation->samples_per_rank = job.validation_samples() / ranks;
      resized.validation->extra_samples = job.validation_samples() % ranks;
    }
    return resized;
  }
  return job;
}

}  // namespace rankcheck
