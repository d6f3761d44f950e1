// Findings that the user has accepted, and what they make of a case's verdict.
#pragma once

#include <string>
#include <vector>

#include "harness/catalog/matrix.h"
#include "harness/results/results.h"

namespace rankcheck {

inline constexpr const char* kEveryScenario = "*";

/// One `[[known]]` table.
struct KnownDeviation {
  std::vector<std::string> scenarios;  ///< Or just `kEveryScenario`.
  Check check = Check::completion;
  std::string kind = {};
  std::string reason = {};
  Matrix where = {};       ///< An empty axis stands for any value.
  std::string place = {};  ///< "file:line"
  std::string error = {};  ///< Words that the finding has in its message or detail.
  std::optional<double> max_relative_error = {};
};

/// An empty axis admits any value.
bool admits(const Matrix& axes, const Point& point);

/// Whether the case is of the entry's scenarios and `where`, and not skipped.
bool applies(const KnownDeviation& entry, const CaseResult& result);

/// Notes which of a judged case's findings are listed. If all are, the case is no longer a `fail`:
/// it is `known`, or `error` if a check had no evidence.
void accept_known(CaseResult& result, const std::vector<KnownDeviation>& known);

/// Accepts, in the same way, each kind of finding that the case had in a baseline. A kind for
/// which an entry of `known` names an error or a bound is left to that entry, as the narrower of
/// the two.
void accept_baseline(CaseResult& result, const CaseResult& before,
                     const std::vector<KnownDeviation>& known = {});

/// For each entry, those of its scenarios of which a case ran, and no case has its finding.
std::vector<UnmatchedEntry> find_unmatched(const std::vector<CaseResult>& cases,
                                           const std::vector<KnownDeviation>& known);

}  // namespace rankcheck
