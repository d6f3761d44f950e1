// The ends of the ranks' logs, which let results.json explain a case without its folder.
#pragma once

#include <string>
#include <vector>

#include "harness/support/files.h"

namespace rankcheck {

/// By rank, from the first launch in which a rank did not return, or else from the main one. Up to
/// 20 lines each, and 16 KiB in all.
std::vector<std::string> read_log_tails(const fs::path& case_folder);

}  // namespace rankcheck
