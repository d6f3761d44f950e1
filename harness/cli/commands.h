// The commands. Each has a source file of its name, and a line in command_line.cpp's table.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "harness/cli/arguments.h"
#include "harness/cli/exit_status.h"

namespace rankcheck {

/// By name, in the order of the help.
std::vector<std::pair<std::string, std::shared_ptr<Command>>> all_commands();

std::unique_ptr<Command> make_list_command();
std::unique_ptr<Command> make_explain_command();
std::unique_ptr<Command> make_run_command();
std::unique_ptr<Command> make_reproduce_command();
std::unique_ptr<Command> make_watch_command();
std::unique_ptr<Command> make_bisect_command();
std::unique_ptr<Command> make_validate_command();
std::unique_ptr<Command> make_report_command();

}  // namespace rankcheck
