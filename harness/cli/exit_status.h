// How a command ends. Scripts and `git bisect run` rely on these codes, so they never change.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "harness/results/results.h"

namespace rankcheck {

enum class Conclusion : std::uint8_t { passed, failed, no_verdict };

inline constexpr int kBadInputStatus = 2;
inline constexpr int kNoVerdictStatus = 125;

Conclusion conclude(const Results& results);

/// Runs the command, prints the error that ends it, if one does, and gives the exit code.
int exit_status(const std::function<Conclusion()>& command);

/// The message of the last UsageError that `exit_status` has printed.
std::string_view last_refusal();

/// The table for a command's help.
std::string describe_exit_statuses(std::string_view passed, std::string_view failed);

/// To standard error.
void print_error(std::string_view message);

}  // namespace rankcheck
