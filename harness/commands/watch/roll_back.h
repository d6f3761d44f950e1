// Undoes what the shim's journal says that a script has done to files. See rank/shim/journal.h.
#pragma once

#include <string>
#include <vector>

#include "harness/support/files.h"

namespace rankcheck::watch {

/// The two have the same time and the same bytes.
bool is_unchanged(const fs::path& original, const fs::path& copy);

/// `notes` is the folder that names each file's copy. No process of the script may be left. It goes
/// on past a change that it cannot undo, and returns each such path with the reason.
std::vector<std::string> roll_back(const fs::path& journal, const fs::path& notes);

}  // namespace rankcheck::watch
