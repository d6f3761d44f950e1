// The one folder under which a process has all its temporary ones. A daemon, the cleaner, removes
// it when the process has gone, in whatever way, and with it what OpenMP leaves in shared memory.
#pragma once

#include <optional>
#include <string>

#include "harness/support/files.h"

namespace rankcheck {

/// Made by the first call, under the system's temporary folder.
const fs::path& scratch_root();

/// The cleaner also waits for any other process that holds this descriptor.
int scratch_lease();

/// Removes all that it can, even folders that a trainer has made read-only. It follows no link.
void remove_tree(const fs::path& folder);

/// A message, if the disk under `folder` has so little room that a write may have failed for that.
std::optional<std::string> find_full_disk(const fs::path& folder);

}  // namespace rankcheck
