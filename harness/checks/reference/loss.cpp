// The model's loss is the oracle's, and what the trainer logs is that loss: one number, unscaled.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "harness/checks/reference/checks.h"
#include "harness/checks/reference/factors.h"
#include "harness/checks/reference/tolerance.h"

namespace rankcheck {
namespace {

bool is_loss_of(int step, const Claim& claim) {
  return claim.name == "loss" && claim.steps_done == (claim.mid_step ? step : step + 1);
}

std::optional<Finding> judge_forward(const Subject& subject, int step, int rank,
                                     const Forward& call) {
  const Replay& replay = subject.replay;
  const StepReplay& replayed = replay.steps()[step];
  const double expected = replay.mean_loss(replayed.exact, call.ids);
  const double tolerance = replay.loss_tolerance(replayed.exact, replayed.rounded, expected);
  if (within(call.loss - expected, tolerance)) return std::nullopt;
  const bool is_finite = std::isfinite(call.loss);
  std::string cause = "the model's weights are not the optimizer's, or the batch was altered";
  if (subject.launch.job.model.batch_norm)
    cause = "BatchNorm's statistics are not the global batch's, or " + cause;
  if (subject.launch.job.parallel)
    cause = "the split model does not compute what the whole one does";
  return Finding{
      .kind = is_finite ? "forward" : "non-finite",
      .rank = rank,
      .step = step,
      .message = fmt::format("the model's loss is {:.6g}, not {:.6g}", call.loss, expected),
      .detail = fmt::format("rounding explains a difference of up to {:.1e}", tolerance),
      .likely = is_finite ? cause : "",
      .expected = expected,
      .observed = call.loss,
      .tolerance = tolerance};
}

double mean(const Values& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

/// Adds the losses of these replicas together: the mean over all their targets first, and then
/// each mean of means.
void add_means(const Replay& replay, const Pass& pass, const std::vector<Share>& shares,
               Values& fair) {
  Values of_batches;
  Values of_replicas;
  std::map<std::size_t, Values> by_place_in_step;
  for (const Share& share : shares) {
    for (std::size_t place = 0; place < share.size(); ++place) {
      of_batches.push_back(replay.mean_loss(pass, share[place].ids));
      by_place_in_step[place].push_back(of_batches.back());
    }
    if (!share.empty()) of_replicas.push_back(replay.mean_loss(pass, ids_of({share})));
  }
  if (of_batches.empty()) return;
  fair.insert(fair.end(),
              {replay.mean_loss(pass, ids_of(shares)), mean(of_batches), mean(of_replicas)});
  for (const auto& [place, means] : by_place_in_step) fair.push_back(mean(means));
}

/// What a rank may fairly call its loss: that of the step (first) or of one micro-batch, over all
/// replicas or over its own.
Values fair_losses(const Subject& subject, const StepReplay& step, int rank) {
  const std::optional<int> own = subject.launch.replica_of(rank);
  Values fair;
  for (const std::vector<Share>* shares : {&step.shares, &step.as_called}) {
    add_means(subject.replay, step.exact, *shares, fair);
    for (int replica = 0; replica < std::ssize(*shares); ++replica) {
      if (replica == own.value_or(replica))
        add_means(subject.replay, step.exact, {(*shares)[replica]}, fair);
    }
  }
  return fair;
}

std::optional<Finding> judge_claim(const Subject& subject, int step, int rank, const Claim& claim) {
  Finding finding{.kind = "not-scalar", .rank = rank, .step = step};
  if (claim.value.element_count() != 1) {
    finding.message = fmt::format("the logged loss is {}", claim.value.description());
    return finding;
  }
  const StepReplay& replayed = subject.replay.steps()[step];
  const auto tolerance_at = [&](double loss) {
    return subject.replay.loss_tolerance(replayed.exact, replayed.rounded, loss);
  };
  const double logged = claim.value.values()[0];
  const Values fair = fair_losses(subject, replayed, rank);
  for (const double loss : fair) {
    if (within(logged - loss, tolerance_at(loss))) return std::nullopt;
  }

  finding.kind = std::isfinite(logged) ? "wrong" : "non-finite";
  finding.message = fmt::format("the logged loss is {:.6g}, not {:.6g}", logged, fair[0]);
  finding.expected = fair[0];
  finding.observed = logged;
  finding.tolerance = tolerance_at(fair[0]);
  for (const double loss : fair) {
    const std::optional<std::string> cause =
        explain_factor(logged / loss, tolerance_at(loss) / loss, subject.launch.job,
                       subject.launch.traces[rank].steps[step].loss_scale, "losses");
    if (!cause) continue;
    finding.kind = "scaled";
    finding.likely = *cause;
    break;
  }
  return finding;
}

}  // namespace

CheckResult check_loss(const Subject& subject) {
  const int steps = static_cast<int>(subject.replay.steps().size());
  if (subject.launch.has_steps() && subject.launch.data_ranks().empty()) {
    return CheckResult::no_evidence("no rank called report_forward, as a split model must");
  }
  if (steps == 0) return CheckResult::no_evidence("no step could be replayed");
  CheckResult result;
  for (int step = 0; step < steps; ++step) {
    for (int rank = 0; rank < subject.launch.processes(); ++rank) {
      const Trace& trace = subject.launch.traces[rank];
      for (const Forward& call : trace.steps[step].micro_batches) {
        result.note(judge_forward(subject, step, rank, call));
      }
      for (const Claim& claim : trace.claims) {
        if (is_loss_of(step, claim)) result.note(judge_claim(subject, step, rank, claim));
      }
    }
  }
  return result;
}

void measure_losses(const Subject& subject, std::vector<StepFigures>& steps) {
  const Replay& replay = subject.replay;
  for (StepFigures& figures : steps) {
    const StepReplay& replayed = replay.steps()[figures.step];
    const Ids ids = ids_of(replayed.as_called);
    figures.oracle_loss = replay.mean_loss(replayed.exact, ids);
    double loss = 0;
    for (const int rank : subject.launch.data_ranks()) {
      for (const Forward& call : subject.launch.traces[rank].steps[figures.step].micro_batches) {
        loss += call.loss * replay.target_count(call.ids) / replay.target_count(ids);
      }
    }
    // A trainer may log the loss of a part of the step, and is then held against that part's.
    for (const Claim& claim : subject.launch.traces[0].claims) {
      if (!is_loss_of(figures.step, claim) || claim.value.element_count() != 1) continue;
      loss = claim.value.values()[0];
      if (judge_claim(subject, figures.step, 0, claim)) break;
      figures.oracle_loss = std::ranges::min(fair_losses(subject, replayed, 0), {},
                                             [&](double fair) { return std::abs(fair - loss); });
      break;
    }
    if (std::isfinite(loss)) figures.loss = loss;
  }
}

}  // namespace rankcheck
