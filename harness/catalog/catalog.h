// The scenarios that ship with rankcheck, and the ones that a command line names.
#pragma once

#include <string>
#include <vector>

#include "harness/catalog/scenario.h"

namespace rankcheck {

/// Reads `folder`/FAMILY/NAME.toml, in the order of family and name.
std::vector<Scenario> read_catalog(const fs::path& folder);

bool names_scenario_file(const std::string& argument);

/// Each argument is a scenario or a family of the catalog in `folder`, or the path of a file; no
/// arguments mean the whole catalog. A scenario that is named twice comes once.
std::vector<Scenario> select_scenarios(const std::vector<std::string>& arguments,
                                       const fs::path& folder);

}  // namespace rankcheck
