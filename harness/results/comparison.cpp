#include "harness/results/comparison.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "harness/findings/findings.h"
#include "harness/support/has.h"

namespace rankcheck {
namespace {

using CasesById = std::map<std::string_view, const CaseResult*>;

CasesById by_id(const Results& results) {
  CasesById cases;
  for (const CaseResult& result : results.cases) cases.emplace(result.id, &result);
  return cases;
}

std::vector<CaseKind> kinds_in(const CaseResult& result) {
  std::vector<CaseKind> kinds;
  for (const Finding& finding : result.findings) {
    CaseKind kind{result.id, finding.check, finding.kind};
    if (std::ranges::find(kinds, kind) == kinds.end()) kinds.push_back(std::move(kind));
  }
  return kinds;
}

void find_fixed(const CaseResult& before, const CaseResult& after, Comparison& comparison) {
  std::set<std::string_view> silent;
  for (const CaseKind& each : kinds_in(before)) {
    if (has_finding(after, each.check, each.kind)) continue;
    if (std::ranges::count(after.judged, each.check) > 0) {
      comparison.fixed.push_back(each);
    } else {
      silent.insert(name_of(each.check));
    }
  }
  // An accepted crash that comes earlier than it did may hide what the other checks used to see.
  for (const Check check : before.judged) {
    if (after.verdict == Verdict::known && std::ranges::count(after.judged, check) == 0)
      silent.insert(name_of(check));
  }
  if (silent.empty()) return;
  comparison.no_longer_run.push_back(
      {before.id, fmt::format("no evidence for {}, which had some", fmt::join(silent, ", "))});
}

/// A case that passed with a feature, and now falls back to a job without it, has lost coverage.
void find_fallbacks(const CaseResult& before, const CaseResult& after, Comparison& comparison) {
  const auto is_new = [&](const std::string& name) { return !has(before.untested, name); };
  const auto lost = std::ranges::find_if(after.untested, is_new);
  const auto remains = [&](const Finding& each) {
    return has_finding(after, each.check, each.kind);
  };
  // If a finding has gone, that was the lack of the feature, in results from before fallbacks.
  const bool had_it =
      before.verdict == Verdict::pass ||
      (before.verdict == Verdict::known && std::ranges::all_of(before.all_findings(), remains));
  if (!had_it || lost == after.untested.end()) return;
  comparison.no_longer_run.push_back({before.id, fmt::format("the trainer has lost {}", *lost)});
}

std::string why_absent(const CaseResult& before, const Environment& now) {
  const auto backend = now.backends.find(std::string(name_of(before.backend)));
  if (backend == now.backends.end() || !backend->second.absent) return "not in the matrix";
  return "left out: " + *backend->second.absent;
}

}  // namespace

bool has_finding(const CaseResult& result, Check check, std::string_view kind) {
  return has_kind(result.findings, check, kind) || has_kind(result.consequences, check, kind);
}

Comparison compare_results(const Results& before, const Results& after) {
  Comparison comparison;
  const CasesById earlier = by_id(before);
  for (const CaseResult& result : after.cases) {
    const auto old = earlier.find(result.id);
    for (const CaseKind& each : kinds_in(result)) {
      if (old != earlier.end() && has_finding(*old->second, each.check, each.kind)) {
        comparison.still_failing.push_back(each);
      } else if (!result.known.contains(check_and_kind(each.check, each.kind))) {
        comparison.added.push_back(each);
      }
    }
  }

  const CasesById later = by_id(after);
  for (const CaseResult& old : before.cases) {
    if (old.verdict == Verdict::skip) continue;
    const auto now = later.find(old.id);
    if (now == later.end()) {
      if (!after.complete) continue;
      comparison.no_longer_run.push_back({old.id, why_absent(old, after.environment)});
    } else if (now->second->verdict == Verdict::skip) {
      comparison.no_longer_run.push_back({old.id, "skipped: " + now->second->reason.value_or("")});
    } else {
      find_fixed(old, *now->second, comparison);
      find_fallbacks(old, *now->second, comparison);
    }
  }
  return comparison;
}

}  // namespace rankcheck
