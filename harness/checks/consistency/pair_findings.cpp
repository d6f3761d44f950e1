#include "harness/checks/consistency/pair_findings.h"

#include <fmt/format.h>

namespace rankcheck::watch {

Finding finding_at(const StepPair& steps, Check check, std::string kind) {
  return {.check = check,
          .kind = std::move(kind),
          .rank = steps.second_rank,
          .step = steps.second->step,
          .source = steps.second->source};
}

Finding rate_finding(const StepPair& steps, std::size_t first, std::size_t second) {
  const Parameter& parameter = steps.second->parameter(second);
  Finding finding = finding_at(steps, Check::replicas, "learning-rate");
  finding.tensor = parameter.name;
  finding.expected = steps.first->rate_of(first);
  finding.observed = steps.second->rate_of(second);
  finding.message =
      fmt::format("{}'s learning rate is {:g}, but on rank {} it is {:g}", parameter.name,
                  *finding.observed, steps.first_rank, *finding.expected);
  finding.likely =
      "step the scheduler on every rank, and give it only metrics that are reduced over the ranks";
  return finding;
}

Finding scaler_finding(const StepPair& steps) {
  if (steps.first->scaler_scale == steps.second->scaler_scale) {
    Finding finding = finding_at(steps, Check::update, "partial-skip");
    const bool first_skips = steps.first->skipped;
    finding.rank = first_skips ? steps.first_rank : steps.second_rank;
    finding.message = fmt::format("the scaler skips a step that rank {} takes",
                                  first_skips ? steps.second_rank : steps.first_rank);
    finding.detail = "from here on, the loss scales and the weights differ";
    finding.likely =
        "synchronise the gradients before scaler.unscale_() and scaler.step(), so that every rank "
        "sees the overflow";
    return finding;
  }
  Finding finding = finding_at(steps, Check::replicas, "loss-scale");
  finding.expected = steps.first->scaler_scale.value_or(1);
  finding.observed = steps.second->scaler_scale.value_or(1);
  finding.message = fmt::format("the loss scale is {:g}, but on rank {} it is {:g}",
                                *finding.observed, steps.first_rank, *finding.expected);
  finding.likely = "create, restore and update the GradScaler alike on every rank";
  return finding;
}

Finding copy_finding(const StepPair& steps, const Parameter& parameter) {
  Finding finding = finding_at(steps, Check::replicas, "copied-shards");
  finding.tensor = parameter.name;
  finding.message = fmt::format("its shard of {} starts with the same random values as rank {}'s",
                                parameter.name, steps.first_rank);
  finding.likely =
      "initialise the whole tensor and then split it, or give each shard a seed of its own";
  finding.source = steps.second->of->source;
  return finding;
}

Finding model_finding(const StepPair& steps, std::size_t index) {
  Finding finding = finding_at(steps, Check::replicas, "weights");
  finding.tensor = steps.first->of->model_parameters.at(index);
  finding.message = fmt::format("{} has come to differ from rank {}'s since the last step",
                                *finding.tensor, steps.first_rank);
  finding.likely =
      "after each step, give every rank all of the updated weights, and not only its own part";
  return finding;
}

std::string_view advice_on_reduction(const Parameter& parameter, const PairFlow& flow) {
  if (parameter.under_ddp) {
    return "call the DDP wrapper and not its .module, and leave no_sync() before a step's last "
           "forward pass";
  }
  if (parameter.replicas)
    return "it is declared replicated: all-reduce its gradient before the step";
  if (!flow.share_activations) {
    return "put it inside DistributedDataParallel, or all-reduce its gradient before the step";
  }
  return parameter.random ? "all-reduce its gradient before the step; or, if it is a shard, give "
                            "each rank's a seed of its own"
                          : "each rank applies it to a part of the tokens: all-reduce its gradient "
                            "before the step";
}

}  // namespace rankcheck::watch
