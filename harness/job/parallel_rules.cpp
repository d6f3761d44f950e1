#include "harness/job/parallel_rules.h"

#include <fmt/format.h>

#include "harness/job/inputs.h"

namespace rankcheck {
namespace {

int rounded_up(int count, int unit) { return (count + unit - 1) / unit * unit; }

std::optional<JobConflict> check_layout(const ModelSpec& model, const ParallelSpec& layout,
                                        const std::string& key) {
  static_assert(kTransformerLength % kTransformerHeads == 0);
  if (layout.pipeline == kAllRanks || layout.expert == kAllRanks) {
    return {{key, R"(takes numbers of ranks, and not "all")"}};
  }
  // Context parallelism trades a part of each sequence for a part of the heads.
  if (kTransformerHeads % (layout.tensor * layout.context) != 0) {
    return {{key, fmt::format("tensor times context must divide the model's {} heads",
                              kTransformerHeads)}};
  }
  if (layout.sequence && layout.tensor == 1) return {{key, "sequence needs a tensor above 1"}};
  if (model.blocks % layout.pipeline != 0) {
    return {{key, fmt::format("pipeline must divide model.blocks, which is {}", model.blocks)}};
  }
  if (layout.expert > 1 && (model.experts == 0 || model.experts % layout.expert != 0)) {
    return {{key, fmt::format("model.experts must be a multiple of expert, {}", layout.expert)}};
  }
  return std::nullopt;
}

std::optional<std::string> find_misfit(const Job& job, const ParallelSpec& layout) {
  if (const int unit = layout.model_ranks() * layout.expert; job.ranks % unit != 0) {
    return fmt::format("the layout needs a multiple of {} ranks", unit);
  }
  if (layout.pipeline > 1 && job.backend == Backend::gloo_cuda) {
    return "Gloo cannot send a CUDA tensor to the next stage";
  }
  return std::nullopt;
}

}  // namespace

void spread_over_all_ranks(Job& job) {
  if (!job.parallel) return;
  ParallelSpec& layout = *job.parallel;
  if (layout.pipeline == kAllRanks) {
    layout.pipeline = std::max(job.ranks / (layout.tensor * layout.context), 1);
    job.model.blocks = rounded_up(job.model.blocks, layout.pipeline);
  }
  if (layout.expert == kAllRanks) {
    layout.expert = job.data_ranks();
    job.model.experts = rounded_up(job.model.experts, layout.expert);
  }
}

std::optional<JobConflict> find_parallel_conflict(const Job& job,
                                                  const std::optional<Disruption>& disruption) {
  if (job.checkpoint && job.checkpoint->resume_parallel) {
    constexpr const char* kKey = "checkpoint.resume_parallel";
    if (!job.parallel) return {{kKey, "needs a [job.parallel] table"}};
    if (!job.checkpoint->resume_step) return {{kKey, "needs checkpoint.resume_step"}};
    if (auto conflict = check_layout(job.model, *job.checkpoint->resume_parallel, kKey)) {
      return conflict;
    }
  }
  if (!job.parallel) return std::nullopt;

  constexpr const char* kNotSplit = "does not go with a [job.parallel] table";
  if (job.sharding) return {{"sharding", kNotSplit}};
  if (job.validation) return {{"validation", kNotSplit}};
  if (job.data.streamed) return {{"data.streamed", kNotSplit}};
  if (job.checkpoint && job.checkpoint->resume_ranks != ResumeRanks::same) {
    return {{"checkpoint.resume_ranks", kNotSplit}};
  }
  // Those strike in the model's forward pass, which a split model does not call.
  if (disruption && !disruption->strikes_a_save() && !disruption->collective) {
    return {{"disruption", "must strike a save or a collective, if the model is split"}};
  }
  if (job.data.extra_samples != 0 ||
      job.data.samples_per_rank % (job.data.batch_size * job.accumulation) != 0) {
    return {{"parallel",
             "needs full steps: no data.extra_samples, and data.samples_per_rank a multiple of "
             "data.batch_size times accumulation"}};
  }
  return check_layout(job.model, *job.parallel, "parallel");
}

std::optional<std::string> find_misfit(const Job& job) {
  if (job.strategy != Strategy::ddp) return "a split model needs a process for each rank";
  if (job.parallel == ParallelSpec()) return "the layout splits nothing on so few ranks";
  if (auto misfit = find_misfit(job, *job.parallel)) return misfit;
  if (!job.checkpoint || !job.checkpoint->resume_parallel) return std::nullopt;

  const Job resumed = in_layout(job, *job.checkpoint->resume_parallel);
  if (auto misfit = find_misfit(job, *resumed.parallel)) return misfit;
  if (resumed.samples_per_step() == job.samples_per_step()) return std::nullopt;
  return "the resumed layout's replicas do not divide the global batch";
}

Job in_layout(const Job& job, const ParallelSpec& layout) {
  Job other = job;
  other.parallel = layout;
  other.data.batch_size = job.data.batch_size * job.data_ranks() / other.data_ranks();
  other.data.samples_per_rank = job.training_samples() / other.data_ranks();
  return other;
}

}  // namespace rankcheck
