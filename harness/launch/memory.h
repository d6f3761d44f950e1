// How much memory is left, and other figures that Linux gives in its text files.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "harness/support/files.h"

namespace rankcheck {

/// The number after `key`, at the start of a line, if both exist.
std::optional<std::int64_t> number_after(const fs::path& file, std::string_view key);

/// The bytes that this process and its children can still take: the machine's, or fewer if a
/// container or a batch job has a limit. `root` is where /proc and /sys are.
std::int64_t spare_memory(const fs::path& root = "/");

}  // namespace rankcheck
