// The options that all commands which run cases share, and the reading of their values.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "harness/catalog/matrix.h"
#include "harness/cli/arguments.h"
#include "harness/cli/known_options.h"
#include "harness/launch/machines.h"
#include "harness/support/choices.h"
#include "harness/support/errors.h"
#include "harness/support/files.h"
#include "harness/support/names.h"

namespace rankcheck {

inline constexpr const char* kNoBaseline = "--no-baseline";

/// What `--failed` takes over from the run whose failures it runs again.
struct EarlierRun {
  std::vector<std::string> shortfalls;  ///< Running its failures again makes up for none of these.
  /// Its failures, if this run replaces its results. Each stays until it has been run again.
  std::vector<CaseResult> failures;
};

/// A scenario, a family or a file that was asked for by name.
struct NamedScenarios {
  std::string name;
  std::set<std::string> members;
  bool has_faults = false;
};

struct SharedOptions {
  static constexpr std::chrono::duration<double> kDefaultTimeout{60};

  std::vector<std::string> scenarios;  ///< Names, families and files.
  Matrix axes;                         ///< What was asked for by name; an empty axis was not.
  std::uint64_t seed = 0;
  std::optional<int> jobs;
  std::chrono::duration<double> timeout = kDefaultTimeout;
  fs::path out = "rankcheck-results";
  bool share_gpus = false;
  bool no_config = false;
  bool no_baseline = false;
  int repeat = 1;
  std::optional<Shard> shard;
  std::optional<std::string> known_name;  ///< As given, until `read_known_option` reads it.
  KnownChoice known;
  std::optional<fs::path> write_known;
  std::vector<fs::path> baselines;

  /// The ids of the matrix's cases that --shard or --failed leaves out, and a baseline cannot miss.
  std::set<std::string> deselected;
  std::vector<NamedScenarios> named_scenarios;  ///< What `scenarios` stand for.
  bool needs_faults = false;  ///< The sound trainer alone proves nothing of a scenario.
  std::string caution;        ///< Printed before the cases and after them.
  std::optional<EarlierRun> rerun_of;
  std::optional<std::string> fault;                                 ///< That of `run --fault`.
  std::chrono::duration<double> default_timeout = kDefaultTimeout;  ///< This command's.
  std::string config_note;            ///< What rankcheck.toml gave, in a line.
  std::shared_ptr<Machines> cluster;  ///< A launcher's ranks, if one started the command.
  std::string program = "rankcheck";  ///< As the user started it.
};

// The options come in groups. The help gives the values that `options` has by then as the defaults.

/// --ranks and --backend.
void declare_rank_options(Arguments& arguments, SharedOptions& options);

/// SCENARIO, the matrix's other axes, --seed, --share-gpus and --shard.
void declare_scenario_options(Arguments& arguments, SharedOptions& options);

void declare_jobs_option(Arguments& arguments, SharedOptions& options);

/// --timeout, --repeat, --out and --no-config, which every command that calls `run_flow` takes. It
/// lets rankcheck.toml have a table for the command, and ends the help with the exit codes.
void declare_flow_options(Arguments& arguments, SharedOptions& options, bool with_repeat = true);

/// --known, --write-known, --baseline and --no-baseline.
void declare_gate_options(Arguments& arguments, SharedOptions& options);

/// Fills `options.known`, unless that is done. Throws UsageError.
void read_known_option(SharedOptions& options, const std::vector<Scenario>& selected);

// These throw a UsageError that says what would be right. The caller adds the option's name.

/// In decimal.
std::int64_t parse_integer(std::string_view text, std::int64_t lowest, std::int64_t highest);

std::chrono::duration<double> parse_timeout(std::string_view text);

/// "I/N"
Shard parse_shard(std::string_view text);

template <NamedEnum Enum>
Enum parse_name(std::string_view text) {
  if (const std::optional<Enum> value = from_name<Enum>(text)) return *value;
  throw UsageError(unknown_name("value", text, Names<Enum>::names));
}

}  // namespace rankcheck
