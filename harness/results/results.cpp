#include "harness/results/results.h"

#include <algorithm>

namespace rankcheck {

std::vector<Finding> CaseResult::new_findings() const {
  std::vector<Finding> rest = findings;
  std::erase_if(rest, [&](const Finding& finding) {
    return known.contains(check_and_kind(finding.check, finding.kind));
  });
  return rest;
}

std::vector<Finding> CaseResult::all_findings() const {
  std::vector<Finding> all = findings;
  all.insert(all.end(), consequences.begin(), consequences.end());
  return all;
}

std::size_t Results::count(Verdict verdict) const {
  return std::ranges::count(cases, verdict, &CaseResult::verdict);
}

}  // namespace rankcheck
