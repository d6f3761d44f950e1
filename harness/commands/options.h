// The options that all commands which run cases share. Each command's own struct adds to them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/catalog/matrix.h"
#include "harness/launch/machines.h"
#include "harness/results/known.h"
#include "harness/support/files.h"

namespace rankcheck {

inline constexpr const char* kNoConfig = "--no-config";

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

struct KnownChoice {
  std::vector<KnownDeviation> entries;
  /// The options that choose it again, from any folder.
  std::vector<std::string> options;
};

struct SharedOptions {
  static constexpr Seconds kDefaultTimeout{60};

  std::vector<std::string> scenarios;  ///< Names, families and files.
  Matrix axes;                         ///< What was asked for by name; an empty axis was not.
  std::uint64_t seed = 0;
  std::optional<int> jobs;
  Seconds timeout = kDefaultTimeout;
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
  std::optional<std::string> fault;           ///< That of `run --fault`.
  Seconds default_timeout = kDefaultTimeout;  ///< This command's.
  std::string config_note;                    ///< What rankcheck.toml gave, in a line.
  std::shared_ptr<Machines> cluster;          ///< A launcher's ranks, if one started the command.
  std::string program = "rankcheck";          ///< As the user started it.
};

}  // namespace rankcheck
