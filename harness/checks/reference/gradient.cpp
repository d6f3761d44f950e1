// The gradient that the optimizer consumes is the oracle's for the step's global batch.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/checks/reference/axes.h"
#include "harness/checks/reference/checks.h"
#include "harness/checks/reference/expected_gradient.h"
#include "harness/checks/reference/factors.h"
#include "harness/checks/reference/tolerance.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

class GradientJudge {
 public:
  explicit GradientJudge(const Subject& subject)
      : subject_(subject),
        job_(subject.launch.job),
        expectations_(expect_gradients(subject.replay, job_)) {}

  [[nodiscard]] CheckResult judge() const {
    if (expectations_.empty() && !subject_.replay.steps().empty()) {
      return CheckResult::no_evidence(
          "every step was skipped; if the loss scale starts too high, start it at the job's");
    }
    if (expectations_.empty()) return CheckResult::no_evidence("no update could be replayed");
    // Later steps are judged too: an accepted deviation must not hide one of another kind.
    CheckResult result;
    Values drifts;
    for (const ExpectedGradient& expected : expectations_) {
      const NamedValues* passed = nullptr;
      std::vector<NamedValues> observed(subject_.launch.processes());
      for (int rank = 0; rank < subject_.launch.processes(); ++rank) {
        const Step& step = subject_.launch.traces[rank].steps[expected.step];
        if (step.skipped) continue;
        observed[rank] = consumed_gradient(step);
        if (passed != nullptr && observed[rank] == *passed) continue;
        std::optional<Finding> finding = judge_rank(expected, observed[rank], rank);
        if (!finding) passed = &observed[rank];
        if (!finding) continue;
        finding->rank = rank;
        finding->step = expected.step;
        if (job_.parallel) locate_in_mesh(*finding, subject_.launch, Compared::gradient);
        result.note(finding);
        break;
      }
      if (passed != nullptr) drifts.push_back(fit_factor(*passed, expected.gradient) - 1);
    }
    if (result.findings.empty()) result.note(judge_pooled_factor(drifts));
    return result;
  }

 private:
  [[nodiscard]] std::optional<Finding> judge_rank(const ExpectedGradient& expected,
                                                  const NamedValues& observed, int rank) const {
    for (const auto& [name, values] : observed) {
      if (all_finite(values)) continue;
      return Finding{.kind = "non-finite",
                     .tensor = name,
                     .message = name + " has a gradient that is not finite"};
    }
    for (const auto& [name, values] : expected.gradient) {
      if (observed.contains(name)) continue;
      return Finding{.kind = "missing",
                     .tensor = name,
                     .message = name + " has no gradient, although the step used it"};
    }
    if (const Miss miss = expected.worst_miss(observed, expected.gradient); miss.is_excessive()) {
      return diagnose(expected, observed, rank, miss);
    }
    for (const auto& [name, values] : observed) {
      if (expected.gradient.contains(name)) continue;
      return Finding{.kind = "unexpected",
                     .tensor = name,
                     .message = name + " has a gradient, although it is frozen or no rank used it",
                     .likely = "zeros stand in for no gradient, so decay and momentum move it"};
    }
    return std::nullopt;
  }

  /// Tries the usual mistakes, to see whether one of them gives the observed gradient.
  [[nodiscard]] Finding diagnose(const ExpectedGradient& expected, const NamedValues& observed,
                                 int rank, const Miss& miss) const {
    const double size = norm(expected.gradient.at(miss.tensor));
    Finding finding{.kind = "wrong",
                    .tensor = miss.tensor,
                    .message = miss.tensor + " does not have the expected gradient",
                    .detail = fmt::format("relative error {:.2g}, rounding explains up to {:.1e}",
                                          miss.error / size, miss.tolerance / size),
                    .expected = size,
                    .observed = norm(observed.at(miss.tensor)),
                    .tolerance = miss.tolerance,
                    .relative_error = relative_error(distance(observed, expected.gradient),
                                                     norm(observed), norm(expected.gradient))};
    const int replica = subject_.launch.replica_of(rank).value_or(0);
    const StepReplay& step = subject_.replay.steps()[expected.step];
    const auto oracle_gives = [&](const Share& share) {
      return clipped(subject_.replay.gradient_of(expected.step, share), job_);
    };
    const auto is_multiple_of = [&](const NamedValues& target) {
      return !expected.worst_miss(observed, target, fit_factor(observed, target)).is_excessive();
    };

    // With a wrong scale on top it is `scaled`, so that accepting the one does not accept the
    // other.
    const auto blames_weighting = [&](const Share& share, const char* cause) {
      const NamedValues target = oracle_gives(share);
      if (!is_multiple_of(target)) return false;
      finding.kind = "mean-of-means";
      finding.likely = cause;
      if (expected.worst_miss(observed, target).is_excessive()) {
        finding.kind = "scaled";
        finding.message = fmt::format("{} is {} times the gradient of a mean of means", miss.tensor,
                                      format_factor(fit_factor(observed, target)));
      }
      return true;
    };

    if (is_multiple_of(expected.gradient)) {
      const double factor = fit_factor(observed, expected.gradient);
      finding.kind = "scaled";
      finding.message =
          fmt::format("{} is {} times the expected gradient", miss.tensor, format_factor(factor));
      const double tolerance = kMargin * expected.noise / norm(expected.gradient);
      const std::optional<double> loss_scale =
          subject_.launch.traces[rank].steps[expected.step].loss_scale;
      finding.likely =
          explain_factor(factor, tolerance, job_, loss_scale, "gradients").value_or("");
      if (job_.clip_norm && !expected.worst_miss(observed, step.exact.gradient).is_excessive()) {
        finding.likely = "the gradient was not clipped";
      }
      // Clipped with the loss scale on it, its norm ends up as the limit divided by that scale.
      if (job_.clip_norm && loss_scale.value_or(1) != 1 &&
          within((norm(observed) * *loss_scale / *job_.clip_norm) - 1, tolerance)) {
        finding.likely = "the gradients were clipped before they were unscaled";
      }
    } else if ((job_.parallel && blames_some_tensors(expected, observed, finding)) ||
               blames_weighting(
                   equally_weighted(step.shares),
                   "each batch's mean loss counted the same, whatever its number of targets") ||
               blames_weighting(
                   ranks_equally_weighted(step.shares),
                   "each rank divided by its own number of targets, not by all ranks'")) {
      return finding;
    } else if (step.shares.size() > 1 && !step.shares[replica].empty() &&
               (is_multiple_of(oracle_gives(step.shares[replica])) ||
                is_multiple_of(oracle_gives(equally_weighted({step.shares[replica]}))))) {
      finding.kind = "unsynchronized";
      finding.message = miss.tensor + " has the gradient of this rank's samples alone";
      finding.likely = "the gradients were not all-reduced before the step";
    }
    return finding;
  }

  /// Each part of a split model is reduced in its own way, so one may have a wrong factor while the
  /// rest is right. Returns whether that explains most of the tensors that are off.
  bool blames_some_tensors(const ExpectedGradient& expected, const NamedValues& observed,
                           Finding& finding) const {
    constexpr double kMostUnexplained =
        0.1;  // The share of a tensor's error that may remain once its factor is taken out.
    struct Multiple {
      std::string tensor;
      double factor;
      double size;
    };
    std::vector<Multiple> multiples;
    std::size_t off = 0;
    for (const auto& [name, due] : expected.gradient) {
      const Values& own = observed.at(name);
      const double error = distance(own, due);
      if (error <= expected.tolerance_of(name)) continue;
      ++off;
      const double factor = dot(own, due) / dot(due, due);
      const double allowed = expected.tolerance_of(name) * std::max(1.0, std::abs(factor));
      if (distance(own, due, factor) <= std::min(allowed, kMostUnexplained * error)) {
        multiples.push_back({name, factor, norm(due)});
      }
    }
    if (2 * multiples.size() <= off) return false;

    const auto [name, factor, size] = std::ranges::max(multiples, {}, &Multiple::size);
    finding.kind = "scaled";
    finding.tensor = name;
    finding.message =
        fmt::format("{} is {} times the expected gradient", name, format_factor(factor));
    finding.detail = fmt::format("of the model's {}, {} came out with a wrong factor and {} right",
                                 count_of(expected.gradient.size(), "tensor"), multiples.size(),
                                 expected.gradient.size() - off);
    finding.expected = size;
    finding.observed = norm(observed.at(name));
    finding.tolerance = expected.tolerance_of(name);
    const double tolerance = std::min(kMostUnexplained, expected.tolerance_of(name) / size);
    finding.likely = explain_factor(factor, tolerance, job_, {}, "gradients").value_or("");
    return true;
  }

  static std::string format_factor(double factor) {
    return std::abs(factor) < 0.1 ? fmt::format("{:.3g}", factor) : fmt::format("{:.2f}", factor);
  }

  static Share equally_weighted(const std::vector<Share>& shares) {
    Share all;
    for (const Share& share : shares) all.insert(all.end(), share.begin(), share.end());
    for (WeightedBatch& batch : all) batch.weight = 1.0 / static_cast<double>(all.size());
    return all;
  }

  static Share ranks_equally_weighted(const std::vector<Share>& shares) {
    Share whole_ranks;
    for (const Share& share : shares) {
      if (!share.empty()) whole_ranks.push_back(merged({share}));
    }
    return equally_weighted({whole_ranks});
  }

  /// Rounding is nearly orthogonal to the gradient and averages out over steps, so one factor
  /// fitted to all of them shows a small bias that no single step does.
  [[nodiscard]] std::optional<Finding> judge_pooled_factor(const Values& drifts) const {
    Values replay_drifts;
    for (const ExpectedGradient& expected : expectations_) {
      replay_drifts.push_back(expected.rounding_factor - 1);
    }
    if (drifts.empty() || !all_finite(replay_drifts)) return std::nullopt;  // A zero gradient.
    const auto mean = [](const Values& values) {
      return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
    };
    const double roundoff = unit_roundoff(job_.precision);
    const double scatter = std::max(root_mean_square(replay_drifts), roundoff / 2);
    const double tolerance = std::abs(mean(replay_drifts)) +
                             (kMargin * 1.5 * scatter / std::sqrt(drifts.size())) +
                             (kMargin * unit_roundoff(Precision::fp32));
    if (within(mean(drifts), tolerance)) return std::nullopt;
    return Finding{.kind = "scaled",
                   .step = expectations_.front().step,
                   .message = fmt::format("the gradient is {:.5g} times the expected one, over {}",
                                          1 + mean(drifts), count_of(drifts.size(), "step")),
                   .detail = fmt::format("rounding explains up to {:.1e}", tolerance),
                   .expected = 1,
                   .observed = 1 + mean(drifts),
                   .tolerance = tolerance};
  }

  const Subject& subject_;
  const Job& job_;
  std::vector<ExpectedGradient> expectations_;
};

}  // namespace

CheckResult check_gradient(const Subject& subject) { return GradientJudge(subject).judge(); }

void measure_gradients(const Subject& subject, std::vector<StepFigures>& steps) {
  for (const ExpectedGradient& expected : expect_gradients(subject.replay, subject.launch.job)) {
    Miss worst;
    for (const Trace& trace : subject.launch.traces) {
      const Step& step = trace.steps[expected.step];
      if (step.skipped) continue;
      const Miss miss = expected.worst_miss(consumed_gradient(step), expected.gradient);
      if (miss.is_worse_than(worst)) worst = miss;
    }
    if (worst.tensor.empty()) continue;
    const double size = std::max(norm(expected.gradient.at(worst.tensor)), expected.noise);
    if (!std::isfinite(worst.error / size)) continue;
    steps.at(expected.step).gradient_error = worst.error / size;
    steps.at(expected.step).gradient_tolerance = worst.tolerance / size;
  }
}

}  // namespace rankcheck
