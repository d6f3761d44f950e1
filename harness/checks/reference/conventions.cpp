#include "harness/checks/reference/conventions.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "harness/checks/reference/tolerance.h"
#include "harness/findings/findings.h"
#include "harness/job/fallbacks.h"

namespace rankcheck {
namespace {

Ramp nearest_ramp(const Job& job, const Step& first_update) {
  constexpr std::array kRamps = {Ramp::between, Ramp::from_zero, Ramp::to_peak};
  return std::ranges::min(kRamps, {}, [&](Ramp ramp) {
    return std::abs(scheduled_learning_rate(job, 0, ramp) - first_update.learning_rate);
  });
}

bool is_left_undecayed(OptimizerSpec spec, const Step& step, const ParameterStep& parameter) {
  const auto miss = [&] {
    return distance(parameter.after.values(),
                    apply_update(spec, step.learning_rate, state_before(parameter),
                                 parameter.gradient->values(), Arithmetic::exact)
                        .weights);
  };
  const double with_decay = miss();
  spec.weight_decay = 0;
  return miss() < with_decay;
}

/// Whether the findings are those of a trainer that waits for a gradient of every parameter, as
/// DDP does by default. DDP says so at the next forward pass, and after the last step there is
/// none. A trainer that goes on with wrong gradients gets no excuse.
bool is_stopped_by_unused_parameter(const Job& job, const std::vector<Finding>& findings) {
  return std::ranges::any_of(findings, [&](const Finding& each) {
    return each.check == Check::completion || each.check == Check::collectives ||
           (each.kind == "unsynchronized" && each.step == job.total_steps() - 1);
  });
}

bool has_only_full_batches(const Launch& launch) {
  const auto is_full = [&](const Forward& call) {
    return std::ssize(call.ids) == launch.job.data.batch_size;
  };
  for (const Trace& trace : launch.traces) {
    for (const Step& step : trace.steps) {
      if (!std::ranges::all_of(step.micro_batches, is_full)) return false;
    }
  }
  return true;
}

bool saves_only_after_epochs(const Launch& launch) {
  const auto ends_epoch = [&](const CheckpointClaim& claim) {
    return claim.steps_done % launch.job.steps_per_epoch() == 0;
  };
  return launch.ran_to_plan() && std::ranges::all_of(launch.traces, [&](const Trace& trace) {
           return std::ranges::all_of(trace.checkpoints, ends_epoch);
         });
}

}  // namespace

UpdateConventions observe_updates(const Launch& main) {
  const Job& job = main.job;
  const std::vector<Step>& steps = main.traces.at(0).steps;
  UpdateConventions conventions;
  if (const auto first = std::ranges::find(steps, false, &Step::skipped); first != steps.end()) {
    conventions.ramp = nearest_ramp(job, *first);
  }
  std::set<std::string> seen;
  for (const Step& step : steps) {
    if (step.skipped || step.learning_rate == 0 || job.optimizer.weight_decay == 0) continue;
    for (const ParameterStep& parameter : step.parameters) {
      const bool may_be_exempt = parameter.before.shape.size() < 2 ||
                                 parameter.name.ends_with(".bias") || is_embedding(parameter.name);
      if (!may_be_exempt || !parameter.gradient || !seen.insert(parameter.name).second) continue;
      if (is_left_undecayed(job.optimizer, step, parameter)) {
        conventions.undecayed.insert(parameter.name);
      }
    }
  }
  return conventions;
}

std::vector<Feature> find_lacks(const Launch& main, const std::vector<Finding>& findings) {
  const auto has_data = [&](const char* kind) { return has_kind(findings, Check::data, kind); };
  const auto is_lacking = [&](Feature feature) {
    if (feature == Feature::unused_parameters)
      return is_stopped_by_unused_parameter(main.job, findings);
    if (feature == Feature::ordered_data) return has_data("reordered");
    if (feature == Feature::mid_epoch_checkpoints) return saves_only_after_epochs(main);
    return (has_data("step-count") || has_data("missed")) && has_only_full_batches(main);
  };
  std::vector<Feature> lacks;
  std::ranges::copy_if(features_with_fallback(main.job), std::back_inserter(lacks), is_lacking);
  return lacks;
}

}  // namespace rankcheck
