// How a command ends. Scripts and `git bisect run` rely on these codes, so they never change.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "harness/results/results.h"
#include "harness/support/files.h"

namespace rankcheck {

enum class Conclusion : std::uint8_t { passed, failed, no_verdict };

inline constexpr int kBadInputStatus = 2;
inline constexpr int kNoVerdictStatus = 125;

Conclusion conclude(const Results& results);

/// Runs the command, prints the error that ends it, if one does, and gives the exit code.
int exit_status(const std::function<Conclusion()>& command);

/// The message of the last UsageError that `exit_status` has printed.
std::string_view last_refusal();

/// To standard error.
void print_error(std::string_view message);

// For a command that is refused, these take away the verdict in the folder that it would have
// written to, so that no CI system shows it as this command's. They print what they have renamed,
// or could not do.

void withdraw_verdict_in(const fs::path& out, const std::string& reason);
void withdraw_reports_in(const fs::path& out);

/// Whether `git bisect run` has started this process. It would take status 2 for a bad commit.
bool is_under_git_bisect();

}  // namespace rankcheck
