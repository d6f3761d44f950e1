// The report.html and summary.md of a verdict that no longer stands.
#pragma once

#include <string>
#include <vector>

#include "harness/support/files.h"

namespace rankcheck {

/// Removes each that is exactly as `rankcheck report` wrote it. One that has been edited since is
/// renamed, as to summary.edited.md, so that it is neither lost nor taken for the next verdict. A
/// file that is wholly the user's stays. Returns a sentence for each renaming.
std::vector<std::string> retire_reports(const fs::path& folder);

}  // namespace rankcheck
