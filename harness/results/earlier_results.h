// The results of an earlier run that an option names, checked before any is read into memory.
#pragma once

#include <vector>

#include "harness/support/files.h"

namespace rankcheck {

/// Throws UsageError at once for a device, for a file beyond the size limit, and for a large one
/// that does not name rankcheck near its start or its end, such as a checkpoint or a data set.
void refuse_unlikely_results(const fs::path& file);

/// `find_results_files`, with that check on each. It also refuses UTF-16.
std::vector<fs::path> find_earlier_results(const fs::path& path);

}  // namespace rankcheck
