// Rerun commands as they are stored: fit to paste into another checkout, or into a pull request.
#pragma once

#include <string>

#include "harness/support/files.h"

namespace rankcheck {

/// `command` is as `shell_command` quotes it. Its absolute paths come to start at `folder`, in
/// which it is to be run, or at `home`; those that have nothing in common with either, such as
/// /usr/bin/python, stay. The credentials of a watched command become "***".
std::string shareable_command(const std::string& command, const fs::path& folder,
                              const fs::path& home);

/// For the working folder, and the user's home.
std::string shareable_command(const std::string& command);

}  // namespace rankcheck
