// Files whose size is in a trainer's hands or a user's, and must not fill the memory or the disk.
#pragma once

#include <cstdint>
#include <string>

#include "harness/support/files.h"

namespace rankcheck {

/// How much of its start, and of its end, is kept of a file that is too long.
inline constexpr std::uintmax_t kKeptEndBytes = 1 << 20;

/// Frees the disk space of the bytes from `begin` to `end`, which then read as zeros. No offset
/// changes, so the file's writers lose nothing. A file system without holes keeps the bytes.
void punch_hole(const fs::path& file, std::uintmax_t begin, std::uintmax_t end);

/// Leaves only the two ends of a log on the disk. Returns its length, or 0 if it is absent.
std::uintmax_t hollow_log(const fs::path& log);

/// As `read_file`, but throws HarnessError rather than read more than `max_bytes`.
std::string read_at_most(const fs::path& file, std::uintmax_t max_bytes);

}  // namespace rankcheck
