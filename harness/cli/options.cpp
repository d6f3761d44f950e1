#include "harness/cli/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <limits>
#include <memory>

#include "harness/catalog/catalog.h"
#include "harness/cli/config.h"
#include "harness/cli/exit_status.h"
#include "harness/job/limits.h"
#include "harness/results/earlier_results.h"
#include "harness/support/layout.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

using InConfig = Argument::InConfig;

constexpr int kMaxJobs = 1024;
constexpr int kMaxRepeat = 1000;
constexpr int kMaxShards = 1024;

constexpr const char* kMatrixHeading = "Matrix";
constexpr const char* kGateHeading = "Gate";

template <NamedEnum Enum>
void declare_axis(Arguments& arguments, const char* option, std::set<Enum>& values,
                  std::string_view remark = "") {
  const auto help = fmt::format("Of {}{}", fmt::join(Names<Enum>::names, ", "), remark);
  const auto read = [&values](const std::string& item) { values.insert(parse_name<Enum>(item)); };
  arguments.list(option, help, read).heading = kMatrixHeading;
}

}  // namespace

void declare_rank_options(Arguments& arguments, SharedOptions& options) {
  const auto read_ranks = [&](const std::string& item) {
    if (item.find("..") == std::string::npos) {
      options.axes.ranks.insert(static_cast<int>(parse_integer(item, 1, kMaxRanks)));
      return;
    }
    std::optional<RankSet> ranks = parse_rank_range(item, 1, kMaxRanks);
    if (!ranks) {
      throw UsageError(fmt::format(
          "expected a range from 1 to {} at most, such as 2..4, found '{}'", kMaxRanks, item));
    }
    options.axes.ranks.merge(*ranks);
  };
  arguments.list("--ranks", "Numbers of ranks, such as 1,2,4", read_ranks).heading = kMatrixHeading;
  declare_axis(arguments, "--backend", options.axes.backends);
}

void declare_scenario_options(Arguments& arguments, SharedOptions& options) {
  Argument& scenarios = arguments.positionals(
      "SCENARIO", "A scenario, a family or a .toml file (default: the whole catalog)",
      options.scenarios);
  scenarios.in_config = InConfig::name_or_path;
  scenarios.verify = [](const std::string& name) { select_scenarios({name}, catalog_folder()); };

  declare_rank_options(arguments, options);
  arguments.at("--ranks").help =
      "Numbers of ranks (of devices, under dp), such as 1,2,4. This and the next three replace "
      "that axis of each scenario";
  arguments.at("--backend").help += " (default: all that this machine has)";
  declare_axis(arguments, "--strategy", options.axes.strategies);
  declare_axis(arguments, "--precision", options.axes.precisions);
  Argument& variant =
      arguments.list("--variant", "Only these variants of the job; `explain` lists them",
                     [&](const std::string& item) { options.axes.variants.push_back(item); });
  Argument& shard =
      arguments.value("--shard", "I/N", "Only part I of N equal parts of the cases, such as 1/4",
                      [&](const std::string& text) { options.shard = parse_shard(text); });
  variant.heading = shard.heading = kMatrixHeading;
  shard.in_config = InConfig::refused;

  arguments.value("--seed", "N", "Seeds the weights, the data and its order (default: 0)",
                  [&](const std::string& text) {
                    options.seed = parse_integer(text, 0, std::numeric_limits<std::int64_t>::max());
                  });
  arguments.flag("--share-gpus", "Let ranks share real GPUs where there are too few",
                 options.share_gpus);
}

void declare_jobs_option(Arguments& arguments, SharedOptions& options) {
  arguments.value("--jobs", "N", "Cases to run at once (default: the usable cores)",
                  [&](const std::string& text) {
                    options.jobs = static_cast<int>(parse_integer(text, 1, kMaxJobs));
                  });
}

void declare_flow_options(Arguments& arguments, SharedOptions& options, bool with_repeat) {
  options.program = arguments.program;
  options.default_timeout = options.timeout;
  arguments.config_note = &options.config_note;
  arguments.footer = describe_exit_statuses(
      "something was judged, and nothing failed but what is known or in the baseline",
      "a case failed");

  arguments.value("--timeout", "SECONDS",
                  fmt::format("For each launch of a case (default: {})", options.timeout.count()),
                  [&](const std::string& text) { options.timeout = parse_timeout(text); });
  if (with_repeat) {
    arguments.value("--repeat", "N", "Run each case N times; it fails if any run does (default: 1)",
                    [&](const std::string& text) {
                      options.repeat = static_cast<int>(parse_integer(text, 1, kMaxRepeat));
                    });
  }
  Argument& out = arguments.value(
      "--out", "DIR",
      fmt::format("Gets results.json, junit.xml and logs (default: {})", options.out.string()),
      [&](const std::string& text) { options.out = text; });
  out.in_config = InConfig::path;
  arguments.flag(kNoConfig, "Take no defaults from rankcheck.toml", options.no_config).in_config =
      InConfig::refused;
}

void declare_gate_options(Arguments& arguments, SharedOptions& options) {
  Argument& known = arguments.value(
      "--known", "FILE",
      "Accept the findings that this .toml file lists, or a built-in trainer's by its name",
      [&](const std::string& text) { options.known_name = text; });
  known.in_config = InConfig::name_or_path;
  known.verify = find_known_file;

  Argument& write_known =
      arguments.value("--write-known", "FILE", "Start such a file from this run's new findings",
                      [&](const std::string& text) { options.write_known = text; });
  write_known.in_config = InConfig::refused;

  Argument& baseline = arguments.values(
      "--baseline", "PATH",
      "Fail only on findings that this earlier run lacks: its results.json, its folder, or a "
      "folder of its shards' folders",
      [&](const std::string& text) { options.baselines.emplace_back(text); });
  baseline.in_config = InConfig::path;
  baseline.verify = find_earlier_results;
  Argument& no_baseline =
      arguments.flag(kNoBaseline, "Take no baseline from rankcheck.toml", options.no_baseline);
  no_baseline.in_config = InConfig::refused;
  known.heading = write_known.heading = baseline.heading = no_baseline.heading = kGateHeading;
}

void read_known_option(SharedOptions& options, const std::vector<Scenario>& selected) {
  if (options.known_name) options.known = choose_known(*options.known_name, selected);
  options.known_name.reset();
}

std::int64_t parse_integer(std::string_view text, std::int64_t lowest, std::int64_t highest) {
  const std::optional<std::int64_t> value = parse_number<std::int64_t>(text);
  if (value && *value >= lowest && *value <= highest) return *value;
  throw UsageError(
      fmt::format("expected an integer from {} to {}, found '{}'", lowest, highest, text));
}

std::chrono::duration<double> parse_timeout(std::string_view text) {
  constexpr int kWeekSeconds = 7 * 24 * 3600;
  const std::optional<double> seconds = parse_number<double>(text);
  if (seconds && *seconds > 0 && *seconds <= kWeekSeconds) {
    return std::chrono::duration<double>(*seconds);
  }
  throw UsageError(fmt::format("expected a number of seconds above 0 and up to {}, found '{}'",
                               kWeekSeconds, text));
}

Shard parse_shard(std::string_view text) {
  const std::size_t slash = text.find('/');
  if (slash != std::string_view::npos) {
    const Shard shard{.index = parse_number<int>(text.substr(0, slash)).value_or(0),
                      .count = parse_number<int>(text.substr(slash + 1)).value_or(0)};
    if (shard.index >= 1 && shard.index <= shard.count && shard.count <= kMaxShards) return shard;
  }
  throw UsageError(
      fmt::format("expected I/N, such as 1/4, with I from 1 to N and N up to {}, found '{}'",
                  kMaxShards, text));
}

}  // namespace rankcheck
