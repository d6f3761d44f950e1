#include "harness/results/known.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/results/comparison.h"

namespace rankcheck {
namespace {

bool allows(const auto& axis, const auto& value) {
  return axis.empty() || std::ranges::find(axis, value) != axis.end();
}

bool matches(const KnownDeviation& entry, const CaseResult& result) {
  if (!applies(entry, result)) return false;
  bool found = false;
  for (const Finding& each : result.all_findings()) {
    if (each.check != entry.check || each.kind != entry.kind) continue;
    if ((each.message + "\n" + each.detail).find(entry.error) == std::string::npos) return false;
    found = true;
  }
  return found;
}

void settle_verdict(CaseResult& result) {
  if (result.known.empty() || !result.new_findings().empty()) return;
  // To accept a finding is not to accept all that comes after it.
  result.findings = result.all_findings();
  result.consequences.clear();
  if (!result.new_findings().empty()) return;
  std::vector<std::string> reasons;
  reasons.reserve(result.known.size());
  for (const auto& [name, reason] : result.known) reasons.push_back(name + ": " + reason);
  // What a check could not look at may hold a finding that nobody has accepted.
  result.verdict = result.gaps.empty() ? Verdict::known : Verdict::error;
  result.reason = fmt::to_string(fmt::join(result.gaps.empty() ? reasons : result.gaps, "\n"));
}

}  // namespace

bool admits(const Matrix& axes, const Point& point) {
  return allows(axes.variants, point.variant) && allows(axes.strategies, point.strategy) &&
         allows(axes.backends, point.backend) && allows(axes.ranks, point.ranks) &&
         allows(axes.precisions, point.precision);
}

bool applies(const KnownDeviation& entry, const CaseResult& result) {
  return entry.scenario == result.scenario && result.verdict != Verdict::skip &&
         admits(entry.where, {result.variant.value_or(""), result.strategy, result.backend,
                              result.ranks, result.precision});
}

void accept_known(CaseResult& result, const std::vector<KnownDeviation>& known) {
  for (const KnownDeviation& entry : known) {
    if (!matches(entry, result)) continue;
    result.known.emplace(check_and_kind(entry.check, entry.kind), entry.reason);
  }
  settle_verdict(result);
}

void accept_baseline(CaseResult& result, const CaseResult& before,
                     const std::vector<KnownDeviation>& known) {
  for (const Finding& finding : result.all_findings()) {
    const auto narrows = [&](const KnownDeviation& entry) {
      return entry.check == finding.check && entry.kind == finding.kind && !entry.error.empty() &&
             applies(entry, result);
    };
    if (!has_finding(before, finding.check, finding.kind) || std::ranges::any_of(known, narrows))
      continue;
    result.known.emplace(check_and_kind(finding.check, finding.kind), "in the baseline");
  }
  settle_verdict(result);
}

std::vector<UnmatchedEntry> find_unmatched(const std::vector<CaseResult>& cases,
                                           const std::vector<KnownDeviation>& known) {
  std::vector<UnmatchedEntry> unmatched;
  for (const KnownDeviation& entry : known) {
    const auto any_case = [&](auto holds) {
      return std::ranges::any_of(cases, [&](const CaseResult& each) { return holds(entry, each); });
    };
    if (any_case(applies) && !any_case(matches)) {
      unmatched.push_back({entry.place, entry.scenario, entry.check, entry.kind});
    }
  }
  return unmatched;
}

}  // namespace rankcheck
