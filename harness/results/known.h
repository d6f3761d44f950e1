// Findings that the user has accepted, and what they make of a case's verdict.
#pragma once

#include <string>
#include <vector>

#include "harness/catalog/matrix.h"
#include "harness/results/results.h"

namespace rankcheck {

/// One `[[known]]` table.
struct KnownDeviation {
  std::string scenario;
  Check check = Check::completion;
  std::string kind = {};
  std::string reason = {};
  Matrix where = {};       ///< An empty axis stands for any value.
  std::string place = {};  ///< "file:line"
  std::string error = {};  ///< Words that each such finding has in its message or detail.
};

/// An empty axis admits any value.
bool admits(const Matrix& axes, const Point& point);

/// Whether the case is of the entry's scenario and `where`, and not skipped.
bool applies(const KnownDeviation& entry, const CaseResult& result);

/// Notes which of a judged case's findings are listed. If all are, the case is no longer a `fail`:
/// it is `known`, or `error` if a check had no evidence.
void accept_known(CaseResult& result, const std::vector<KnownDeviation>& known);

/// Accepts, in the same way, each kind of finding that the case had in a baseline. A kind for
/// which an entry of `known` names an error is left to that entry, as the narrower of the two.
void accept_baseline(CaseResult& result, const CaseResult& before,
                     const std::vector<KnownDeviation>& known = {});

/// The entries that apply to a case that ran, and that no such case has a finding for.
std::vector<UnmatchedEntry> find_unmatched(const std::vector<CaseResult>& cases,
                                           const std::vector<KnownDeviation>& known);

}  // namespace rankcheck
