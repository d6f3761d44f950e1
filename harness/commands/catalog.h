// `rankcheck list` and `rankcheck explain`: the catalog in words. Each returns the exit status.
#pragma once

#include <string>

namespace rankcheck {

int list_scenarios(bool as_json);

/// `name` is a scenario, a family or a file.
int explain_scenarios(const std::string& name);

}  // namespace rankcheck
