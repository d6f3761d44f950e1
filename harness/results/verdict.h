// From what the checks found to a case's verdict.
#pragma once

#include <vector>

#include "harness/catalog/scenario.h"
#include "harness/findings/finding.h"
#include "harness/results/results.h"

namespace rankcheck {

/// Stores the judgement. Any finding is a `fail`; else any gap, or no evidence at all, an `error`.
void decide_verdict(CaseResult& result, const Judgement& judgement);

/// The same for a faulty trainer under `reproduce`. It passes if it gave all of `expected`, and
/// did not crash, exit or time out in any other way. With nothing expected it must be clean.
void decide_fault_verdict(CaseResult& result, const Judgement& judgement,
                          const std::vector<Expectation>& expected);

/// Adds a further run to a case under --repeat. `merged` starts as the planned case, and ends as
/// the first of its worst runs, with every kind of finding that any run had. Returns whether `run`
/// has become that one.
bool merge_repeat(CaseResult& merged, CaseResult run);

/// Why a run has no verdict, if it would pass by its accepted findings alone, without any training.
std::optional<std::string> find_lack_of_steps(const std::vector<CaseResult>& cases);

}  // namespace rankcheck
