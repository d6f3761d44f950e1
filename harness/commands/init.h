// `rankcheck init`
#pragma once

#include <string>
#include <vector>

namespace rankcheck {

/// Writes a rankcheck.toml with a [compare] table for `script`. If that is empty, it has a [run]
/// table instead, and an adapter comes with it. Returns the exit status.
int write_starting_files(const std::vector<std::string>& script);

}  // namespace rankcheck
