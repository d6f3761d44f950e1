// The parsing of the command line, and its help. It keeps CLI11, which is slow to compile, to one
// source file.
#pragma once

#include <string>
#include <vector>

#include "harness/cli/command.h"

namespace rankcheck {

/// Reads the arguments, runs the command that they name, and returns the exit status.
int run_command_line(int argc, const char* const* argv);

/// Parses `words`, which start with a command's name, and runs nothing. It opens no file, not even
/// rankcheck.toml. Throws UsageError if they are wrong, or ask for help.
Invocation check_arguments(const std::vector<std::string>& words);

}  // namespace rankcheck
