#include "harness/job/fallbacks.h"

#include "harness/job/job_rules.h"

namespace rankcheck {
namespace {

void set_steps_per_epoch(Job& job, int steps) {
  job.data.samples_per_rank = steps * job.data.batch_size * job.accumulation;
  job.data.extra_samples = 0;
}

}  // namespace

std::vector<Feature> features_with_fallback(const Job& job) {
  std::vector<Feature> features;
  const ModelSpec& model = job.model;
  if (model.architecture == Architecture::language &&
      (model.unused_parameter || model.rare_branch)) {
    features.push_back(Feature::unused_parameters);
  }
  if (job.data.streamed) return features;  // Its order and its lengths are the point of it.
  if (job.training_samples() % (job.data.batch_size * job.data_ranks()) != 0) {
    features.push_back(Feature::short_batches);
  }
  if (!job.data.shuffle) features.push_back(Feature::ordered_data);
  if (job.checkpoint && save_interval(job) % job.steps_per_epoch() != 0) {
    features.push_back(Feature::mid_epoch_checkpoints);
  }
  return features;
}

Job without(Job job, Feature feature) {
  if (feature == Feature::unused_parameters) {
    job.model.unused_parameter = job.model.rare_branch = false;
  } else if (feature == Feature::short_batches) {
    set_steps_per_epoch(job, job.steps_per_epoch());
  } else if (feature == Feature::ordered_data) {
    job.data.shuffle = true;
  } else if (feature == Feature::mid_epoch_checkpoints) {
    const int interval = save_interval(job);
    job.epochs = (job.total_steps() + interval - 1) / interval;
    set_steps_per_epoch(job, interval);
    job.checkpoint->every_steps = 0;
  }
  return job;
}

}  // namespace rankcheck
