// The commands: the arguments and the help of each, and its function in commands/.
#pragma once

#include <string>

#include "harness/cli/command.h"

namespace rankcheck {

/// `program` is rankcheck as the user started it.
Commands declare_commands(const std::string& program = "rankcheck");

// These two read a command line within their own, and so have a source file each.

void declare_run(Command& command);
void declare_bisect(Command& command);

}  // namespace rankcheck
