// What the checks of `watch` gather their findings in.
#pragma once

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "harness/findings/finding.h"

namespace rankcheck::watch {

struct Findings {
  std::vector<Finding> all;
  std::set<Check> judged;             ///< The checks that had evidence.
  std::map<Check, std::string> gaps;  ///< Why a check could not tell.

  /// Keeps the earliest finding of each kind, as the others have the same cause.
  void note(Finding finding) {
    const auto order = [](const Finding& each) {
      return std::pair(each.step.value_or(std::numeric_limits<int>::max()), each.rank);
    };
    const auto same = std::ranges::find_if(all, [&](const Finding& other) {
      return other.check == finding.check && other.kind == finding.kind;
    });
    judged.insert(finding.check);
    if (same == all.end()) {
      all.push_back(std::move(finding));
    } else if (order(finding) < order(*same)) {
      *same = std::move(finding);
    }
  }

  void merge(const Findings& other) {
    for (const Finding& finding : other.all) note(finding);
    judged.insert(other.judged.begin(), other.judged.end());
    gaps.insert(other.gaps.begin(), other.gaps.end());
  }
};

}  // namespace rankcheck::watch
