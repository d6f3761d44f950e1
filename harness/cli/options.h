// The groups of options that several commands take, and the reading of their values.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "harness/cli/command.h"
#include "harness/commands/watch/watch.h"
#include "harness/support/choices.h"

namespace rankcheck {

inline constexpr const char* kPythonHelp =
    "The interpreter with your torch (default: rankcheck's own or, if that has none, PATH's)";

inline constexpr const char* kNoBaseline = "--no-baseline";

// The help gives the values that `options` has by then as the defaults.

/// SCENARIO, the matrix's axes, --shard, --seed, --share-gpus and --jobs.
void declare_scenario_options(Command& command, SharedOptions& options);

/// --timeout, --repeat, --out and --no-config, which every command that has cases takes. It lets
/// rankcheck.toml have a table for the command, and ends the help with the exit codes.
void declare_case_options(Command& command, SharedOptions& options, bool with_repeat = true);

/// --known, --write-known, --baseline and --no-baseline.
void declare_gate_options(Command& command, SharedOptions& options);

void declare_ignore(Command& command, Ignored& ignored, std::string_view example);
void declare_gpu_memory(Command& command, std::optional<std::int64_t>& bytes);

/// All that a command takes which watches a script: those two groups, --steps, --ignore, --python,
/// --ranks, --backend and the script's COMMAND.
void declare_watch_options(Command& command, watch::WatchOptions& options);

/// The table for a command's help.
std::string describe_exit_statuses(std::string_view passed, std::string_view failed);

// These throw a UsageError that says what would be right. The caller adds the option's name.

/// In decimal.
std::int64_t parse_integer(std::string_view text, std::int64_t lowest, std::int64_t highest);

ReadValue count_into(auto& target, int highest) {
  return [&target, highest](const std::string& text) {
    target = static_cast<int>(parse_integer(text, 1, highest));
  };
}

Seconds parse_timeout(std::string_view text);

template <NamedEnum Enum>
Enum parse_name(std::string_view text) {
  if (const std::optional<Enum> value = from_name<Enum>(text)) return *value;
  throw UsageError(unknown_name("value", text, Names<Enum>::names));
}

}  // namespace rankcheck
