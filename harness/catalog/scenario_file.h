// Reads a scenario file, in the format of docs/files.md.
#pragma once

#include "harness/catalog/scenario.h"

namespace rankcheck {

/// Throws UsageError, with the file, the line and the valid choices, at the first mistake.
Scenario read_scenario(const fs::path& file);

}  // namespace rankcheck
