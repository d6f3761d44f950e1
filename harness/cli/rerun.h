// Command lines that repeat one case, quoted for a shell and valid in any folder. The flow stores
// them as shareable.h has it.
#pragma once

#include <string>
#include <vector>

#include "harness/cli/cases.h"
#include "harness/cli/options.h"

namespace rankcheck {

/// The words for --timeout, --repeat and --known, where they matter, and --no-config if there is a
/// rankcheck.toml that would add to the command.
std::vector<std::string> flow_options_again(const SharedOptions& options);

/// `rankcheck run` of this case and no other.
std::string run_alone(const Case& one, const SharedOptions& options);

/// `rankcheck reproduce` at the case's point, which holds each fault there against its scenario.
std::string reproduce_point(const Case& one, const SharedOptions& options);

}  // namespace rankcheck
