// What `run` and `reproduce` share: from their cases, through the trainers, to the flow.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/cli/cases.h"
#include "harness/cli/exit_status.h"
#include "harness/cli/options.h"

namespace rankcheck {

/// Whether a run that skips a case can pass.
enum class Skips : std::uint8_t { allowed, fall_short };

/// However it ends, it leaves whole results in `options.out`, with the cases that finished.
Conclusion execute(const std::string& command, const std::vector<Case>& cases,
                   const SharedOptions& options, Skips skips);

}  // namespace rankcheck
