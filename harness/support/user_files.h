// Paths as people type them, and files as their editors save them.
#pragma once

#include <optional>
#include <string>

#include "harness/support/files.h"

namespace rankcheck {

/// Reads a leading "~" or "~user" as a shell does. No shell has done so in a file, within quotes or
/// after the "=" of an option.
std::string expand_home(const std::string& path);

/// Whether a value that may be either is a path, and not a name such as "lightning" or "python3".
bool names_path(std::string_view value);

/// False if either is absent.
bool is_same_file(const fs::path& one, const fs::path& other);

/// A link to a file keeps its name, by which an interpreter finds its environment.
fs::path without_links(const fs::path& path);

/// `path` from `top`, if it lies there. Neither may have links or dots in it.
std::optional<fs::path> path_within(const fs::path& top, const fs::path& path);

/// Throws a UsageError that says how to save it, if `file` is in UTF-16. A parser would only
/// complain of its first byte.
void refuse_utf16(const fs::path& file);

inline constexpr const char* kConfigFile = "rankcheck.toml";

/// The nearest such file, from the working folder up to the root of its git repository; outside a
/// repository, only the working folder's. The path is relative to the working folder.
std::optional<fs::path> find_config();

/// One in a folder further up, which `find_config` does not reach.
std::optional<fs::path> find_config_out_of_reach();

}  // namespace rankcheck
