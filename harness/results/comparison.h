// What has changed between two runs, by case, check and kind.
#pragma once

#include <string_view>

#include "harness/results/results.h"

namespace rankcheck {

/// Known or not.
bool has_finding(const CaseResult& result, Check check, std::string_view kind);

/// Cases are matched by id. A kind of finding in a case is
/// - added, if only `after` has it, and does not accept it as known;
/// - still failing, if both have it;
/// - fixed, if only `before` has it, and its check had evidence in `after`.
/// A case that `before` ran is no longer run if `after` lacks or skips it, or has no evidence for a
/// check that had a finding. An incomplete `after` is not blamed for the cases that it lacks.
Comparison compare_results(const Results& before, const Results& after);

}  // namespace rankcheck
