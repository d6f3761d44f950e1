// Paths as people type them, and files as their editors save them.
#pragma once

#include <string>

#include "harness/support/files.h"

namespace rankcheck {

/// Reads a leading "~" or "~user" as a shell does. No shell has done so in a file, within quotes or
/// after the "=" of an option.
std::string expand_home(const std::string& path);

/// Throws a UsageError that says how to save it, if `file` is in UTF-16. A parser would only
/// complain of its first byte.
void refuse_utf16(const fs::path& file);

}  // namespace rankcheck
