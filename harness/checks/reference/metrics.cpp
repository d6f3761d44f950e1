// A reported validation metric is the oracle's over the whole validation set. When to validate is
// the trainer's choice.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "harness/checks/reference/checks.h"
#include "harness/checks/reference/tolerance.h"

namespace rankcheck {
namespace {

struct Estimate {
  double value = 0;
  double tolerance = 0;

  [[nodiscard]] bool admits(double observed) const { return within(observed - value, tolerance); }
};

/// The oracle's view of the validation set under one set of weights.
class Validation {
 public:
  Validation(const Subject& subject, const NamedValues& weights)
      : replay_(subject.replay),
        classes_(subject.evidence.inputs.targets.values()),
        ids_(subject.launch.job.validated_samples()) {
    std::iota(ids_.begin(), ids_.end(), subject.launch.job.training_samples());
    exact_ = subject.oracle.evaluate(weights, ids_, Arithmetic::exact);
    rounded_ = subject.oracle.evaluate(weights, ids_, Arithmetic::rounded);
    for (const auto& [id, score] : exact_.scores) {
      score_error_ = std::max(score_error_, std::abs(rounded_.scores.at(id) - score));
    }
  }

  [[nodiscard]] const Ids& ids() const { return ids_; }
  [[nodiscard]] bool has(std::int64_t id) const { return exact_.losses.contains(id); }

  [[nodiscard]] Estimate metric(std::string_view name, const Ids& ids) const {
    if (name == "val_auc") return auc(ids);
    if (name == "val_score") return mean_score(ids);
    const double loss = replay_.mean_loss(exact_, ids);
    return {loss, replay_.loss_tolerance(exact_, rounded_, loss)};
  }

 private:
  [[nodiscard]] Estimate mean_score(const Ids& ids) const {
    Values scores;
    for (const std::int64_t id : ids) scores.push_back(exact_.scores.at(id));
    const auto count = static_cast<double>(ids.size());
    const double summing_error =
        unit_roundoff(Precision::fp32) * std::sqrt(count) * root_mean_square(scores);
    return {std::reduce(scores.begin(), scores.end()) / count,
            kMargin * (score_error_ + summing_error)};
  }

  /// The share of (positive, negative) pairs that are in the right order. Rounding can only swap
  /// the pairs whose scores are close. It is a NaN if one class is absent.
  [[nodiscard]] Estimate auc(const Ids& ids) const {
    double pairs = 0;
    double ordered = 0;
    double close = 0;
    for (const std::int64_t positive : ids) {
      for (const std::int64_t negative : ids) {
        if (classes_[positive] != 1 || classes_[negative] != 0) continue;
        const double gap = exact_.scores.at(positive) - exact_.scores.at(negative);
        pairs += 1;
        ordered += gap == 0 ? 0.5 : static_cast<double>(gap > 0);
        close += static_cast<double>(std::abs(gap) <= kMargin * score_error_);
      }
    }
    return {ordered / pairs, (close / pairs) + (kMargin * unit_roundoff(Precision::fp32))};
  }

  const Replay& replay_;
  Values classes_;
  Ids ids_;
  Pass exact_;
  Pass rounded_;
  double score_error_ = 0;
};

/// By rank, the validation samples that the model saw once so many steps were done.
std::vector<Ids> shards_at(const Launch& launch, const Validation& validation, int steps_done) {
  std::vector<Ids> shards;
  for (const Trace& trace : launch.traces) {
    Ids& shard = shards.emplace_back();
    for (const Forward& call : trace.evaluations) {
      if (call.steps_done != steps_done) continue;
      std::ranges::copy_if(call.ids, std::back_inserter(shard),
                           [&](std::int64_t id) { return validation.has(id); });
    }
  }
  return shards;
}

/// Tries the usual mistakes, to see whether one of them gives the observed value.
void diagnose(Finding& finding, const Launch& launch, const Validation& validation,
              const Claim& claim) {
  const double observed = *finding.observed;
  const auto blame = [&](const char* kind, std::string likely) {
    finding.kind = kind;
    finding.likely = std::move(likely);
  };
  const std::vector<Ids> shards = shards_at(launch, validation, claim.steps_done);
  Ids seen;
  for (const Ids& shard : shards) seen.insert(seen.end(), shard.begin(), shard.end());
  if (seen.empty()) return;
  const std::size_t due = validation.ids().size();
  const bool is_of_those_seen =
      seen.size() != due && validation.metric(claim.name, seen).admits(observed);
  const std::string count =
      fmt::format("it is over {} samples, but the set has {}", seen.size(), due);
  // This comes first, because one of many shards may have the same value by chance.
  if (is_of_those_seen && seen.size() > due)
    return blame("wrong", count + ": the padding is counted");

  Estimate sum;
  for (std::size_t rank = 0; rank < shards.size() && shards.size() > 1; ++rank) {
    const Estimate own = validation.metric(claim.name, shards[rank]);
    if (own.admits(observed) && (rank == 0 || std::cmp_equal(rank, *finding.rank))) {
      return blame("one-shard", fmt::format("it was not reduced: this is rank {}'s share", rank));
    }
    sum = {sum.value + own.value, sum.tolerance + own.tolerance};
  }
  const double ranks = launch.processes();
  if (sum.admits(observed) ||
      Estimate{*finding.expected, *finding.tolerance}.admits(observed / ranks)) {
    blame("summed", "the ranks' values were summed, not averaged");
  } else if (is_of_those_seen) {
    blame("wrong", count);
  } else if (sum.admits(observed * ranks)) {
    blame("mean-of-shards", "each rank's value was averaged, in place of one over all samples");
  }
}

std::optional<Finding> judge_claim(const Launch& launch, const Validation& validation, int rank,
                                   const Claim& claim) {
  Finding finding{.kind = "wrong", .rank = rank, .step = claim.steps_done, .tensor = claim.name};
  if (claim.value.element_count() != 1) {
    finding.message =
        fmt::format("{} is {}, not one number", claim.name, claim.value.description());
    return finding;
  }
  const double observed = claim.value.values()[0];
  const Estimate expected = validation.metric(claim.name, validation.ids());
  // A set of one class has no AUC, so any answer will do.
  if (expected.admits(observed) || std::isnan(expected.value)) return std::nullopt;
  finding.message = fmt::format("{} is {:.6g}, but {:.6g} over the whole validation set",
                                claim.name, observed, expected.value);
  finding.detail =
      fmt::format("rounding explains a difference of up to {:.1e}", expected.tolerance);
  finding.expected = expected.value;
  finding.observed = observed;
  finding.tolerance = expected.tolerance;
  diagnose(finding, launch, validation, claim);
  return finding;
}

}  // namespace

CheckResult check_metrics(const Subject& subject) {
  const Launch& launch = subject.launch;
  if (!launch.job.validation) return CheckResult::not_applicable();
  std::set<std::string> names = {"val_loss"};
  if (launch.job.validation->auc) names.insert("val_auc");
  if (launch.job.validation->unordered_keys) names.insert("val_score");

  CheckResult result;
  bool judged_any = false;
  std::set<std::string> unreported = names;
  for (int steps_done = 0; steps_done <= launch.common_steps(); ++steps_done) {
    std::optional<Validation> validation;
    bool validated_mid_step = false;
    for (int rank = 0; rank < launch.processes(); ++rank) {
      for (const Claim& claim : launch.traces[rank].claims) {
        if (claim.steps_done != steps_done || !names.contains(claim.name)) continue;
        if (steps_done > 0 || launch.resumes()) unreported.erase(claim.name);
        validated_mid_step = validated_mid_step || claim.mid_step;
        if (!validation) {
          const std::optional<NamedValues> weights = subject.replay.weights_after(steps_done);
          if (!weights) continue;
          validation.emplace(subject, *weights);
        }
        judged_any = true;
        result.note(judge_claim(launch, *validation, rank, claim));
      }
    }
    if (launch.ran_to_plan() && launch.job.validation->mid_step && !validated_mid_step &&
        steps_done < launch.common_steps() && !launch.is_short_step(steps_done)) {
      result.note(Finding{
          .kind = "missing", .step = steps_done, .message = "no rank validated inside the step"});
    }
  }
  if (launch.resumes() && unreported == names)
    return {.findings = result.findings, .applies = false};
  if (launch.ran_to_plan() && !launch.resumes() && !unreported.empty()) {
    result.note(Finding{.kind = "missing",
                        .tensor = *unreported.begin(),
                        .message = "no rank reported " + *unreported.begin() + " after any step"});
  }
  if (judged_any || !result.findings.empty()) return result;
  return CheckResult::no_evidence("no validation metric could be replayed");
}

}  // namespace rankcheck
