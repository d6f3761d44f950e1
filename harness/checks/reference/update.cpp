// The new weights follow from the consumed gradient, the optimizer's state and the schedule, and
// nothing else changes them. A step is skipped on all ranks or none, and only for an overflow.
#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/reference/checks.h"
#include "harness/checks/reference/conventions.h"
#include "harness/checks/reference/differences.h"
#include "harness/checks/reference/optimizers.h"
#include "harness/checks/reference/tolerance.h"

namespace rankcheck {
namespace {

// A gradient that overflows in one order of rounding may fall just short in another.
constexpr double kOverflowMargin = 1.1;

/// A sum's rounding error goes by its terms. If an update nearly cancels the old value, they are
/// far larger than the result.
double size_of_sum(const Values& old, const Values& updated) {
  return std::max(norm(old), norm(updated));
}

std::optional<Finding> judge_parameter(const OptimizerSpec& spec, const Step& step,
                                       const ParameterStep& parameter) {
  const ParameterState before = state_before(parameter);
  ParameterState exact = before;
  ParameterState rounded = before;
  if (parameter.gradient && !step.skipped) {
    const Values gradient = parameter.gradient->values();
    // The gradient check reports these.
    if (!all_finite(gradient) || !all_finite(before.weights)) return std::nullopt;
    exact = apply_update(spec, step.learning_rate, before, gradient, Arithmetic::exact);
    rounded = apply_update(spec, step.learning_rate, before, gradient, Arithmetic::rounded);
  }

  const auto compare = [&](const std::string& name, const Values& old, const Values& observed,
                           const Values& expected,
                           const Values& replayed) -> std::optional<Finding> {
    const double error = distance(observed, expected);
    const double tolerance =
        kMargin * (distance(replayed, expected) +
                   (unit_roundoff(Precision::fp32) * size_of_sum(old, expected)));
    if (!all_finite(replayed) || within(error, tolerance)) return std::nullopt;
    return Finding{
        .kind = "wrong",
        .tensor = name,
        .message = name + " does not follow from the gradient and the job's optimizer",
        .detail = fmt::format("error {:.1e}, rounding explains up to {:.1e}", error, tolerance),
        .expected = norm(expected),
        .observed = norm(observed),
        .tolerance = tolerance,
        .relative_error = relative_error(error, distance(observed, old), distance(expected, old))};
  };
  auto finding = compare(parameter.name, before.weights, parameter.after.values(), exact.weights,
                         rounded.weights);
  NamedValues old_state = before.state;
  NamedValues state = state_after(parameter).state;
  for (const auto& [key, expected] : exact.state) {
    if (!finding)
      finding = compare(parameter.name + "." + key, old_state[key], state[key], expected,
                        rounded.state[key]);
  }
  return finding;
}

std::optional<Finding> judge_buffer(const Job& job, const StepReplay& replay,
                                    const ParameterStep& buffer) {
  // The replay follows rank 0's buffer. If this rank's differed before the step, `replicas` reports
  // it.
  if (buffer.before.values() != replay.weights.at(buffer.name)) return std::nullopt;
  const Values& expected = replay.exact.buffers.at(buffer.name);
  const double error = distance(buffer.after.values(), expected);
  // With half weights the buffers are stored in 16 bits too.
  const double roundoff = unit_roundoff(job.has_master_weights() ? job.precision : Precision::fp32);
  const double tolerance = kMargin * (distance(replay.rounded.buffers.at(buffer.name), expected) +
                                      (roundoff * size_of_sum(buffer.before.values(), expected)));
  if (within(error, tolerance)) return std::nullopt;
  return Finding{
      .kind = "buffers",
      .tensor = buffer.name,
      .message = buffer.name + " does not follow from the statistics of the global batch",
      .detail = fmt::format("error {:.1e}, rounding explains up to {:.1e}", error, tolerance),
      .likely = "the ranks' statistics were not pooled, or not weighted by their counts",
      .tolerance = tolerance,
      .relative_error = relative_error(error, norm(buffer.after.values()), norm(expected))};
}

std::optional<Finding> judge_learning_rate(const Job& job, Ramp ramp, const Step& step,
                                           int updates) {
  const double expected = scheduled_learning_rate(job, updates, ramp);
  const double tolerance = kMargin * unit_roundoff(Precision::fp32) * job.optimizer.learning_rate;
  if (step.skipped || within(step.learning_rate - expected, tolerance)) return std::nullopt;
  return Finding{.kind = "learning-rate",
                 .message = fmt::format("the learning rate of update {} is {:.6g}, not {:.6g}",
                                        updates, step.learning_rate, expected),
                 .likely = "the schedule does not advance exactly once per applied update",
                 .expected = expected,
                 .observed = step.learning_rate,
                 .tolerance = tolerance};
}

std::optional<Finding> judge_continuity(const Step& previous, const Step& step) {
  auto difference = first_weight_difference(Snapshot::after(previous), Snapshot::before(step));
  if (!difference) {
    difference = first_state_difference(Snapshot::after(previous), Snapshot::before(step));
  }
  if (!difference) return std::nullopt;
  return Finding{.kind = "changed-between-steps",
                 .tensor = difference->tensor,
                 .message = difference->tensor + " is not as the step before left it",
                 .detail = difference->detail};
}

/// Megatron and DeepSpeed lower the scale only at the second overflow in a row.
constexpr std::size_t kMostOverflows = 3;

/// The scale, and how far and how often it moves, are the trainer's choice. But it must not start
/// where gradients underflow: the oracle replays at that scale, and could then tell nothing apart.
std::optional<Finding> judge_loss_scale(const Launch& launch, std::span<const Step> steps) {
  const Step& step = steps.back();
  const double scale = step.loss_scale.value_or(1);
  const auto finding = [&](const std::string& what, std::string likely) {
    return Finding{
        .kind = "loss-scale", .message = "the loss scale " + what, .likely = std::move(likely)};
  };
  if (launch.job.scales_loss() && !step.loss_scale) {
    return finding("is absent, although small fp16 gradients underflow without one",
                   "the loss is not scaled, or no scale was reported");
  }
  if (steps.size() == 1) {
    const bool is_enough = scale > 1 || scale == launch.job.loss_scale.initial;
    if (!launch.job.scales_loss() || launch.resumes() || is_enough) return std::nullopt;
    return finding(fmt::format("starts at {:g}, so small fp16 gradients underflow", scale), "");
  }
  const auto overflows_here = [&](const Step& each) {
    return each.skipped && each.loss_scale == step.loss_scale;
  };
  if (launch.job.scales_loss() && steps.size() > kMostOverflows &&
      std::ranges::all_of(steps.last(kMostOverflows + 1).first(kMostOverflows), overflows_here)) {
    return finding(fmt::format("stays at {:g} after {} overflows in a row", scale, kMostOverflows),
                   "the scaler is never updated, so training cannot go on");
  }
  const Step& previous = steps[steps.size() - 2];
  const double before = previous.loss_scale.value_or(1);
  if (previous.skipped ? scale <= before : scale >= before) return std::nullopt;
  return finding(fmt::format("goes from {:g} to {:g} after a step that {}", before, scale,
                             previous.skipped ? "overflowed" : "did not overflow"),
                 "the scaler is not updated exactly once per step, with that step's outcome");
}

/// Masters may have been copied from a model that was already cast.
std::optional<Finding> judge_start(const Subject& subject, const Step& first) {
  for (const ParameterStep& parameter : first.parameters) {
    for (const auto& [key, tensor] : parameter.state_before) {
      if (norm(tensor.values()) == 0) continue;
      const std::string name = parameter.name + "." + key;
      return Finding{.kind = "changed-between-steps",
                     .tensor = name,
                     .message = name + " is not zero before the first step"};
    }
  }
  const Job& job = subject.launch.job;
  const double roundoff = job.has_master_weights() ? unit_roundoff(job.precision) : 0;
  for (const auto& [name, initial] : subject.evidence.inputs.weights) {
    const ParameterStep* parameter = first.find(name);
    const Values expected = initial.values();
    if (parameter == nullptr ||
        within(distance(parameter->before.values(), expected), roundoff * norm(expected))) {
      continue;
    }
    return Finding{.kind = "changed-between-steps",
                   .tensor = name,
                   .message = name + " does not start from the job's initial weights"};
  }
  return std::nullopt;
}

std::optional<Finding> judge_skip(const Subject& subject, int index) {
  const std::vector<Trace>& traces = subject.launch.traces;
  const Step& step = traces[0].steps[index];
  for (int rank = 1; rank < subject.launch.processes(); ++rank) {
    if (traces[rank].steps[index].skipped == step.skipped) continue;
    return Finding{.kind = "partial-skip",
                   .rank = rank,
                   .step = index,
                   .message = step.skipped ? "took a step that rank 0 skipped"
                                           : "skipped a step that rank 0 took",
                   .likely = "the ranks looked for overflows in gradients that were not reduced"};
  }
  const double scale = step.loss_scale.value_or(1);
  const std::optional<Disruption>& disruption = subject.launch.disruption;
  const std::optional<int> victim = subject.launch.victim();
  const bool got_infinity = victim && disruption->kind == DisruptionKind::infinity &&
                            traces[*victim].disrupted_step == index;
  if (!step.skipped || got_infinity || index >= std::ssize(subject.replay.steps()) ||
      subject.replay.overflows(subject.replay.steps()[index], scale * kOverflowMargin)) {
    return std::nullopt;
  }
  return Finding{
      .kind = "needless-skip",
      .rank = 0,
      .step = index,
      .message = fmt::format("skipped the step, but nothing overflows at loss scale {:g}", scale),
      .likely = subject.launch.job.precision == Precision::fp16_weights && traces.size() > 1
                    ? "half gradients were summed over the ranks before they were divided"
                    : "the overflow is not in the backward pass, but in what follows it"};
}

/// For each of the job's steps before this one, in this launch or an earlier, whether it was
/// skipped.
std::vector<bool> skips_before(const Subject& subject, int rank, int index) {
  std::vector<bool> skips;
  for (const Step& step : subject.evidence.origin_of(subject.launch).traces[0].steps) {
    if (std::ssize(skips) == subject.launch.steps_before()) break;
    skips.push_back(step.skipped);
  }
  for (const Step& step : std::span(subject.launch.traces[rank].steps).first(index)) {
    skips.push_back(step.skipped);
  }
  return skips;
}

/// The findings of one step, on all ranks.
CheckResult judge_step(const Subject& subject, const UpdateConventions& conventions, int index) {
  const Launch& launch = subject.launch;
  CheckResult result;
  result.note(judge_skip(subject, index));
  for (int rank = 0; rank < launch.processes(); ++rank) {
    const auto note = [&](std::optional<Finding> finding) {
      if (!finding) return;
      finding->rank = rank;
      finding->step = index;
      result.note(finding);
    };
    const std::vector<Step>& steps = launch.traces[rank].steps;
    const Step& step = steps[index];
    if (index > 0) note(judge_continuity(steps[index - 1], step));
    if (index == 0 && !launch.resumes()) note(judge_start(subject, step));
    const std::vector<bool> skips = skips_before(subject, rank, index);
    note(judge_learning_rate(launch.job, conventions.ramp, step,
                             static_cast<int>(std::ranges::count(skips, false))));
    note(judge_loss_scale(launch, std::span(steps).first(index + 1)));
    for (const ParameterStep& parameter : step.parameters) {
      if (parameter.is_borrowed) continue;
      OptimizerSpec spec = launch.job.optimizer;
      if (conventions.undecayed.contains(parameter.name)) spec.weight_decay = 0;
      note(judge_parameter(spec, step, parameter));
    }
    for (const ParameterStep& buffer : step.buffers) {
      if (index >= std::ssize(subject.replay.steps())) break;
      note(judge_buffer(launch.job, subject.replay.steps()[index], buffer));
    }
  }
  return result;
}

}  // namespace

CheckResult check_update(const Subject& subject) {
  const int count = subject.launch.common_steps();
  if (count == 0) return CheckResult::no_evidence("no step was taken by all ranks");
  std::vector<CheckResult> steps(count);
  const UpdateConventions conventions = observe_updates(subject.evidence.main());
  subject.oracle.for_each(
      count, [&](int index) { steps[index] = judge_step(subject, conventions, index); });
  CheckResult result;
  for (CheckResult& step : steps) {
    for (Finding& finding : step.findings) result.note(std::move(finding));
  }
  return result;
}

}  // namespace rankcheck
