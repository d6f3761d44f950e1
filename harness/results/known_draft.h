// The file that --write-known writes.
#pragma once

#include <string>
#include <vector>

#include "harness/results/results.h"

namespace rankcheck {

/// An entry for each cause among the new findings of `cases`, which accepts little more than was
/// seen. `read_known` refuses the file until each reason is filled in.
std::string draft_known(const std::vector<CaseResult>& cases);

}  // namespace rankcheck
