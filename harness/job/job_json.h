// A job as it travels from the command to the ranks and the judge.
#pragma once

#include <rankcheck/job.h>

#include "harness/support/json.h"

namespace rankcheck {

RANKCHECK_JSON_FIELDS(ModelSpec, architecture, rare_branch, step_output, batch_norm, freeze_step,
                      unused_parameter, dropout, blocks, experts, label_smoothing)
RANKCHECK_JSON_FIELDS(DataSpec, samples_per_rank, extra_samples, batch_size, shuffle, compare_seeds,
                      seed_globally, custom_sampler, loader_workers, streamed, augment)
RANKCHECK_JSON_FIELDS(ShardingSpec, max_group_size)
RANKCHECK_JSON_FIELDS(ParallelSpec, tensor, sequence, pipeline, context, expert, recompute)
RANKCHECK_JSON_FIELDS(OptimizerSpec, algorithm, learning_rate, weight_decay, momentum, beta1, beta2,
                      epsilon)
RANKCHECK_JSON_FIELDS(ScheduleSpec, decay, warmup_steps)
RANKCHECK_JSON_FIELDS(LossScaleSpec, initial, growth_interval)
RANKCHECK_JSON_FIELDS(ValidationSpec, samples_per_rank, extra_samples, auc, drop_last,
                      unordered_keys, mid_step, interim)
RANKCHECK_JSON_FIELDS(CheckpointSpec, every_steps, name, resume_step, resume_ranks, background,
                      resume_parallel)
RANKCHECK_JSON_FIELDS(Job, backend, strategy, precision, ranks, seed, epochs, accumulation,
                      clip_norm, skip_non_finite, model, data, optimizer, schedule, loss_scale,
                      sharding, validation, checkpoint, parallel)

}  // namespace rankcheck
