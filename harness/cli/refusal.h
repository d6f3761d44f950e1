// What happens to the output folder, and to the exit status, when a command is refused.
#pragma once

#include <string>
#include <vector>

#include "harness/support/files.h"

namespace rankcheck {

/// Takes away the verdict in the folder that this command line would have written to, so that no
/// CI system shows it as the refused command's. `words` and rankcheck.toml may be wrong in any way.
void withdraw_verdict_for(const std::vector<std::string>& words, const std::string& reason);

/// The same for a folder that is known. It prints what it has renamed, or could not do.
void withdraw_verdict_in(const fs::path& out, const std::string& reason);

/// Whether `git bisect run` has started this process. It would take status 2 for a bad commit.
bool is_under_git_bisect();

}  // namespace rankcheck
