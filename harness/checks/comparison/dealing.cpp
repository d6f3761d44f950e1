#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/comparison/ranks.h"
#include "harness/checks/reference/tolerance.h"
#include "harness/findings/compare_kinds.h"

namespace rankcheck::compare {
namespace {

constexpr const char* kChanges = " changes when the ranks trade samples";

std::string advice(Check check, std::string_view cause, std::string_view intended) {
  return fmt::format("{}\nif that is intended, as with {}, pass --ignore {}", cause, intended,
                     check_and_kind(check, kDependsOnDealing));
}

/// A time or a rate differs from run to run, and so is no metric of the model's.
std::optional<Finding> judge_metrics(const Trio& runs, const Recordings& plain,
                                     const Recordings& dealt,
                                     const std::function<const Recordings&()>& control) {
  const double tolerance = runs.rounding(Quantity::gradient).usual_tolerance();
  const auto value = [](const Recordings& run, const Metric& like, std::size_t call,
                        std::size_t i) {
    const std::vector<Metric>& metrics = run.front().metrics;
    const bool is_there = call < metrics.size() && metrics[call].is_aligned &&
                          metrics[call].source == like.source && i < metrics[call].values.size();
    return is_there ? std::optional(metrics[call].values[i]) : std::nullopt;
  };
  for (std::size_t call = 0; call < plain.front().metrics.size(); ++call) {
    const Metric& metric = plain.front().metrics[call];
    for (std::size_t i = 0; i < metric.values.size(); ++i) {
      const double due = metric.values[i];
      const double allowed = tolerance * std::abs(due);
      const std::optional<double> own = value(dealt, metric, call, i);
      if (!own || within(*own - due, allowed)) continue;
      if (!within(value(control(), metric, call, i).value_or(NAN) - due, allowed)) continue;
      return Finding{
          .check = Check::metrics,
          .kind = kDependsOnDealing,
          .rank = 0,
          .step = metric.step,
          .message = fmt::format("a metric that is reduced over the ranks after an evaluation{}",
                                 kChanges),
          .detail =
              fmt::format("element {} goes from {:.6g} to {:.6g}, rounding explains up to {:.2g}",
                          i, due, *own, allowed),
          .likely = advice(Check::metrics,
                           "each rank computes the metric from its own samples, and it is no sum "
                           "over them: reduce the counts or gather the predictions first",
                           "an estimate for a progress bar"),
          .expected = due,
          .observed = own,
          .tolerance = allowed,
          .source = metric.source};
    }
  }
  return std::nullopt;
}

}  // namespace

bool judge_dealing(const Trio& runs, const Recordings& plain, const Recordings& dealt,
                   const std::function<Recordings()>& rotated, bool is_accepted, Answer& answer) {
  std::optional<Recordings> control_run;
  const auto control = [&]() -> const Recordings& {
    return control_run ? *control_run : control_run.emplace(rotated());
  };
  const Wholes before = assemble(plain);
  const Wholes after = assemble(dealt);
  const std::vector<Difference> gradients = differences(before, after, Quantity::gradient);
  if (!Alignment(gradients).suffices()) {
    if (is_accepted) return false;
    answer.findings.cannot_tell(
        Check::gradient,
        fmt::format("the ranks cannot trade samples, as their shapes differ in the {}. Give every "
                    "batch one shape, or pass --ignore gradient/{}",
                    name_some(std::ranges::max(dealt, {}, &Recording::misses).misses),
                    kDependsOnDealing));
    return false;
  }
  if (plain.front().metrics.empty()) {
    answer.notes.emplace_back(
        "no metric was compared. If the script evaluates only after more steps, raise --steps");
  } else {
    answer.findings.judge(Check::metrics);
  }
  if (std::optional<Finding> finding = judge_metrics(runs, plain, dealt, control)) {
    answer.add(*std::move(finding), /*is_certain=*/false);
  }

  const auto excess_in = [&](const Wholes& run, Quantity quantity) {
    return runs.rounding(quantity).first_excess(differences(before, run, quantity));
  };
  // A buffer is the cause of the gradients that follow it.
  const std::optional<Excess> of_buffer = excess_in(after, Quantity::buffer);
  const std::optional<Excess> of_gradient = excess_in(after, Quantity::gradient);
  if (!of_buffer && !of_gradient) return false;
  const bool is_buffer =
      of_buffer && (!of_gradient || of_buffer->difference.step < of_gradient->difference.step);
  const Excess& excess = is_buffer ? *of_buffer : *of_gradient;
  const Check check = is_buffer ? Check::update : Check::gradient;
  const auto in_control =
      excess_in(assemble(control()), is_buffer ? Quantity::buffer : Quantity::gradient);
  if (in_control &&
      (in_control->is_certain || in_control->difference.name == excess.difference.name)) {
    if (is_accepted) return true;
    answer.findings.cannot_tell(
        check, fmt::format("the ranks cannot trade samples: {} changes even with the order of a "
                           "rank's own rows. Either they are no samples, as when time comes first, "
                           "or the script goes by their order. Pass --ignore gradient/{}",
                           excess.difference.name, kDependsOnDealing));
    return true;
  }
  Finding finding = finding_for(excess, check, kDependsOnDealing,
                                fmt::format("{}{}", is_buffer ? "" : "'s gradient", kChanges));
  finding.likely =
      is_buffer
          ? advice(check,
                   "the buffer is updated from one rank's samples: all-reduce what goes into it",
                   "statistics that each rank keeps for itself")
          : advice(check,
                   "a gradient, a count or a statistic stays on its rank: reduce it, and divide "
                   "a summed loss by the count of all ranks' targets",
                   "in-batch negatives, a mean of the ranks' means, mixup or local SGD");
  answer.add(std::move(finding), excess.is_certain);
  if (of_gradient) answer.errors = map_errors(gradients, runs.rounding(Quantity::gradient));
  return excess.is_certain;
}

}  // namespace rankcheck::compare
