// rankcheck.toml: a repository's defaults, in a table for each command. docs/gating.md has the
// keys.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "harness/cli/arguments.h"
#include "harness/support/files.h"

namespace rankcheck {

inline constexpr const char* kNoConfig = "--no-config";

/// The nearest one, from the working folder up to the root of its git repository; outside a
/// repository, only the working folder's. The path is relative to the working folder.
std::optional<fs::path> find_config();

/// One in a folder further up, which `find_config` does not reach.
std::optional<fs::path> find_config_out_of_reach();

/// The `out` that the file gives this command, as far as a file with mistakes in it tells.
std::optional<fs::path> configured_output(const std::string& command);

/// Hands the invoked command's arguments the file's values, but for those that the command line
/// gave. `commands` has all of them, by name. Throws UsageError.
void apply_config(const std::map<std::string, const Arguments*>& commands,
                  const Invocation& invocation);

}  // namespace rankcheck
