// rankcheck.toml: a repository's defaults, in a table for each command. docs/gating.md has the
// keys.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "harness/cli/command.h"
#include "harness/support/files.h"

namespace rankcheck {

/// The `out` that the file gives this command, as far as a file with mistakes in it tells.
std::optional<fs::path> configured_output(const std::string& command);

/// Hands the invoked command's arguments the file's values, but for those that the command line
/// gave. Returns the names of those that got one. Throws UsageError.
std::set<std::string> apply_config(Commands& commands, const Invocation& invocation);

}  // namespace rankcheck
