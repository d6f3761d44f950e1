#include "harness/checks/comparison/relation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/checks/comparison/rates.h"
#include "harness/checks/reference/factors.h"
#include "harness/checks/reference/tolerance.h"
#include "harness/support/text.h"

namespace rankcheck::compare {
namespace {

/// Formats a factor with enough digits to tell it from 1.
std::string describe_factor(double factor) {
  const double digits = std::ceil(-std::log10(std::abs(factor - 1))) + 1;
  return fmt::format("{:.{}f}", factor, static_cast<int>(std::clamp(digits, 2.0, 7.0)));
}

}  // namespace

void Answer::add(Finding finding, bool is_certain) {
  is_certain ? findings.note(std::move(finding)) : doubts.push_back(std::move(finding));
}

Trio::Trio(const Recordings& observed, const Recordings& expected, const Recordings& nudged)
    : observed_(observed), expected_(expected), nudged_(nudged) {
  const Wholes due = assemble(expected);
  const Wholes own = assemble(observed);
  const Wholes moved = assemble(nudged);
  for (const Quantity each :
       {Quantity::weights, Quantity::gradient, Quantity::update, Quantity::buffer}) {
    rounding_.try_emplace(each, compare::differences(due, moved, each),
                          roundoff_of(expected, observed));
    differences_[each] = compare::differences(due, own, each);
  }
}

Finding finding_for(const Excess& excess, Check check, std::string kind, std::string_view what) {
  const Difference& own = excess.difference;
  const double unit = own.size > 0 ? own.size : 1;
  Finding finding{.check = check,
                  .kind = std::move(kind),
                  .rank = own.rank,
                  .step = own.step,
                  .tensor = own.name,
                  .message = own.name + std::string(what),
                  .source = own.source};
  if (std::isfinite(own.error)) {
    finding.detail = fmt::format("{} error {:.2g}, rounding explains up to {:.2g}",
                                 own.size > 0 ? "relative" : "absolute", own.error / unit,
                                 excess.allowed / unit);
    finding.expected = 0;
    finding.observed = finding.relative_error = own.error / unit;
    finding.tolerance = excess.allowed / unit;
  }
  if (excess.tensors > 1) {
    finding.detail += fmt::format("{}it shows in {} too", finding.detail.empty() ? "" : "\n",
                                  count_of(excess.tensors - 1, "other tensor"));
  }
  return finding;
}

Finding gradient_finding(const Excess& excess, std::string_view other, int ranks) {
  const Difference& own = excess.difference;
  const auto make = [&](const char* kind, const std::string& what) {
    return finding_for(excess, Check::gradient, kind, what);
  };
  if (own.is_absent) return make("missing", fmt::format(" has no gradient, unlike {}", other));
  if (!std::isfinite(own.error)) {
    return make("non-finite", fmt::format("'s gradient is not finite, unlike {}", other));
  }
  if (own.size == 0 || !within(own.residual, excess.allowed * std::max(1.0, own.factor))) {
    return make("wrong", fmt::format("'s gradient differs from {}", other));
  }
  const double tolerance = excess.allowed / own.size;
  std::string what = fmt::format("'s gradient is {} times {}", describe_factor(own.factor), other);
  if (ranks > 1 && within((own.factor / ranks) - 1, tolerance)) {
    what += ", which is the number of ranks";
  } else if (ranks > 1 && within((own.factor * ranks) - 1, tolerance)) {
    what += ", which is 1 over the number of ranks";
  }
  Finding finding = make("scaled", what);
  Job job;
  job.ranks = ranks;
  finding.likely = explain_factor(own.factor, tolerance, job, {}, "gradients").value_or("");
  finding.expected = 1;
  finding.observed = own.factor;
  finding.relative_error = relative_error(own.factor - 1, own.factor, 1);
  return finding;
}

std::optional<Excess> clipped_factor(const Trio& runs, std::span<const Difference> gradients) {
  const double tolerance = runs.rounding(Quantity::gradient).usual_tolerance();
  std::optional<Excess> excess;
  std::set<int> steps;
  for (const Difference& each : gradients) {
    const std::string step = std::to_string(each.step);
    const auto& due = runs.expected().front().clipped_norms;
    const auto& own = runs.observed().front().clipped_norms;
    if (!each.is_aligned || !due.contains(step) || !own.contains(step)) continue;
    const double factor = own.at(step) / due.at(step);
    if (within(factor - 1, tolerance)) return std::nullopt;
    if (!excess) {
      excess = {each, tolerance * each.size, true};
      excess->difference.factor = factor;
      excess->difference.error = std::abs(factor - 1) * each.size;
      excess->difference.residual = 0;
    }
    if (!within((factor / excess->difference.factor) - 1, tolerance)) return std::nullopt;
    steps.insert(each.step);
  }
  return steps.size() > 1 ? excess : std::nullopt;
}

/// An update does not depend on the step's inputs, as its gradient is a pattern.
std::optional<Excess> update_excess(const Trio& runs) {
  std::vector<Difference> updates = runs.differences(Quantity::update);
  std::set<std::string> other_rate;  // Some optimizers keep the rate in their state.
  std::erase_if(updates, [&](const Difference& each) {
    if (!has_same_rate(each)) other_rate.insert(each.name);
    return other_rate.contains(each.name);
  });
  for (Difference& each : updates) each.is_aligned = true;
  return runs.rounding(Quantity::update).first_excess(updates);
}

Alignment::Alignment(std::span<const Difference> all) {
  std::map<int, bool> steps;
  for (const Difference& each : all) steps[each.step] = each.is_aligned;
  for (const auto& [step, is_aligned] : steps) ++(is_aligned ? aligned : left_out);
}

bool Alignment::suffices() const { return aligned >= std::min(left_out, kFewestStepsForCertainty); }

ErrorMap map_errors(std::span<const Difference> all, const Rounding& rounding) {
  constexpr std::size_t kMostTensors = 48;
  constexpr double kHighestRatio = 1e9;
  std::map<std::string, std::vector<std::optional<double>>> rows;
  for (const Difference& each : all) {
    if (!each.is_aligned) continue;
    std::vector<std::optional<double>>& row = rows[each.name];
    row.resize(std::max<std::size_t>(row.size(), each.step + 1));
    const double ratio = each.error == 0 ? 0 : each.error / rounding.allowed(each);
    row[each.step] = std::max(row[each.step].value_or(0), std::fmin(ratio, kHighestRatio));
  }
  std::vector<std::string> names;
  names.reserve(rows.size());
  for (const auto& [name, row] : rows) names.push_back(name);
  std::ranges::stable_sort(names, std::greater(),
                           [&](const std::string& name) { return std::ranges::max(rows[name]); });
  names.resize(std::min(names.size(), kMostTensors));
  std::ranges::sort(names);
  ErrorMap map{.tensors = names, .ratios = {}};
  for (const std::string& name : names) map.ratios.push_back(rows[name]);
  return map;
}

void note_conditions(const Trio& runs, const Rounding& rounding, Answer& answer) {
  std::set<std::string> changes;
  for (const Recording& rank : runs.observed())
    changes.insert(rank.changes.begin(), rank.changes.end());
  if (!changes.empty()) {
    answer.notes.push_back(
        fmt::format("the runs were compared without {}", fmt::join(changes, ", ")));
  }
  if (!rounding.is_coarse()) return;
  answer.notes.push_back(
      fmt::format("the script computes in 16 bits, so the smallest error that would have shown is "
                  "about {:.2g}% of a gradient, or {:.2g}% in a factor on all of them",
                  100 * rounding.usual_tolerance(), 100 * rounding.smallest_common_factor()));
}

std::string name_some(std::span<const std::string> names) {
  constexpr std::size_t kMostNamed = 3;
  const std::size_t named = std::min(names.size(), kMostNamed);
  return fmt::format("{}{}", fmt::join(names.first(named), ", "),
                     named < names.size() ? fmt::format(" and {} more", names.size() - named) : "");
}

}  // namespace rankcheck::compare
