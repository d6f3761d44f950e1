// A run in words: its machine, its failures by likeness, its faults. None of it is `printable` yet.
#pragma once

#include <string>
#include <vector>

#include "harness/results/results.h"

namespace rankcheck {

/// The version, the host, and what each backend runs on or why it cannot run.
std::string describe_machine(const Environment& environment);

/// Cases of one scenario and fault, with one verdict and the same kinds of finding.
using AlikeCases = std::vector<const CaseResult*>;

/// The cases that went wrong, in the order of the matrix: the first of a group is its smallest.
std::vector<AlikeCases> group_failures(const Results& results);

/// "3 more cases: ddp; gloo, virtual; 2 to 4 ranks; fp16", for all but the first.
std::string describe_alike(const AlikeCases& cases);

/// Which checks had evidence, and which had none. Empty if no case ran.
std::string describe_evidence(const Results& results);

/// What is new, fixed, still failing or no longer run. Empty without a baseline.
std::string describe_baseline(const Results& results);

/// The known deviations that matched nothing, under a heading. Empty if there is none.
std::string describe_unmatched(const Results& results);

/// A table of how often each fault showed and hid where it must. Empty unless under `reproduce`.
std::string describe_faults(const Results& results);

}  // namespace rankcheck
