#include "harness/results/known.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "harness/results/comparison.h"
#include "harness/support/files.h"
#include "harness/support/has.h"

namespace rankcheck {
namespace {

bool allows(const auto& axis, const auto& value) {
  return axis.empty() || std::ranges::find(axis, value) != axis.end();
}

bool is_about(const KnownDeviation& entry, const Finding& finding) {
  return entry.check == finding.check && entry.kind == finding.kind;
}

bool is_within_bound(const KnownDeviation& entry, const Finding& finding) {
  return !entry.max_relative_error ||
         (finding.relative_error && finding.relative_error <= entry.max_relative_error);
}

bool has_words(const KnownDeviation& entry, const Finding& finding) {
  return (finding.message + "\n" + finding.detail).find(entry.error) != std::string::npos;
}

bool covers(const KnownDeviation& entry, const Finding& finding) {
  return is_about(entry, finding) && has_words(entry, finding) && is_within_bound(entry, finding);
}

/// Tells the reader of a new finding why an entry that looks right does not accept it.
void explain_refusal(Finding& finding, const KnownDeviation& entry) {
  if (!is_about(entry, finding) || !has_words(entry, finding) || is_within_bound(entry, finding))
    return;
  finding.detail +=
      fmt::format("{}{} accepts a relative error of up to {:g}, and this {}",
                  finding.detail.empty() ? "" : "\n", fs::path(entry.place).filename().string(),
                  *entry.max_relative_error,
                  finding.relative_error ? fmt::format("reaches {:.3g}", *finding.relative_error)
                                         : "has no size");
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
  return (has(entry.scenarios, result.scenario) || has(entry.scenarios, kEveryScenario)) &&
         result.verdict != Verdict::skip &&
         admits(entry.where, {result.variant.value_or(""), result.strategy, result.backend,
                              result.ranks, result.precision});
}

void accept_known(CaseResult& result, const std::vector<KnownDeviation>& known) {
  std::vector<KnownDeviation> entries = known;
  std::erase_if(entries, [&](const KnownDeviation& entry) { return !applies(entry, result); });
  std::set<std::string> refused;  // A kind is accepted only if each of its findings is.
  for (std::vector<Finding>* findings : {&result.findings, &result.consequences}) {
    for (Finding& finding : *findings) {
      const std::string kind = check_and_kind(finding.check, finding.kind);
      const auto entry = std::ranges::find_if(
          entries, [&](const KnownDeviation& each) { return covers(each, finding); });
      if (entry != entries.end()) {
        result.known.emplace(kind, entry->reason);
        continue;
      }
      refused.insert(kind);
      for (const KnownDeviation& each : entries) explain_refusal(finding, each);
    }
  }
  for (const std::string& kind : refused) result.known.erase(kind);
  settle_verdict(result);
}

void accept_baseline(CaseResult& result, const CaseResult& before,
                     const std::vector<KnownDeviation>& known) {
  for (const Finding& finding : result.all_findings()) {
    const auto narrows = [&](const KnownDeviation& entry) {
      return is_about(entry, finding) && (!entry.error.empty() || entry.max_relative_error) &&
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
    for (const std::string& scenario : entry.scenarios) {
      bool has_run = false;
      bool is_matched = false;
      for (const CaseResult& result : cases) {
        if (!applies(entry, result) || (scenario != kEveryScenario && scenario != result.scenario))
          continue;
        has_run = true;
        for (const Finding& finding : result.all_findings()) {
          is_matched = is_matched || (is_about(entry, finding) && has_words(entry, finding));
        }
      }
      if (has_run && !is_matched)
        unmatched.push_back({entry.place, scenario, entry.check, entry.kind});
    }
  }
  return unmatched;
}

}  // namespace rankcheck
