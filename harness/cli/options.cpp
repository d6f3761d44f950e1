#include "harness/cli/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <limits>
#include <regex>

#include "harness/catalog/catalog.h"
#include "harness/commands/known_options.h"
#include "harness/job/limits.h"
#include "harness/results/results_file.h"
#include "harness/support/has.h"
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
void declare_axis(Command& command, const char* option, std::set<Enum>& values,
                  std::string_view remark = "") {
  const auto help = fmt::format("Any of {}{}", fmt::join(Names<Enum>::names, ", "), remark);
  const auto read = [&values](const std::string& item) { values.insert(parse_name<Enum>(item)); };
  command.list(option, help, read).heading = kMatrixHeading;
}

/// "I/N"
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

/// "data" or "data/same-order"
std::string parse_ignored(const std::string& text) {
  const std::size_t slash = text.find('/');
  const std::string check = text.substr(0, slash);
  if (!from_name<Check>(check)) throw UsageError(unknown_name("check", check, Names<Check>::names));
  const std::vector<std::string_view> kinds = kinds_of(*from_name<Check>(check));
  if (slash != std::string::npos && !has(kinds, text.substr(slash + 1))) {
    throw UsageError(unknown_name("kind", text.substr(slash + 1), kinds));
  }
  return text;
}

/// "24GiB" or "512 MiB". Makers sell 24 GiB as "24GB", so that means the same.
std::int64_t parse_gpu_memory(const std::string& text) {
  constexpr double kMostMib = 1 << 22;
  const std::regex form("([0-9.]+) ?([MGT])(i?B)?", std::regex::icase);
  std::smatch match;
  double mib = 0;
  if (std::regex_match(text, match, form)) {
    const int unit = std::toupper(match.str(2).front());
    mib = parse_number<double>(match.str(1)).value_or(0) * (unit == 'M'   ? 1
                                                            : unit == 'G' ? 1 << 10
                                                                          : 1 << 20);
  }
  if (mib < 1 || mib > kMostMib) {
    throw UsageError(
        fmt::format("expected a size from 1MiB to 4TiB, such as 24GiB, found '{}'", text));
  }
  return static_cast<std::int64_t>(mib) << 20;
}

/// --ranks and --backend.
void declare_rank_options(Command& command, SharedOptions& options) {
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
  command.list("--ranks", "Numbers of ranks, such as 1,2,4", read_ranks).heading = kMatrixHeading;
  declare_axis(command, "--backend", options.axes.backends);
}

}  // namespace

void declare_scenario_options(Command& command, SharedOptions& options) {
  Argument& scenarios = command.positionals(
      "SCENARIO", "A scenario, a family or a .toml file (default: the whole catalog)",
      options.scenarios);
  scenarios.in_config = InConfig::name_or_path;
  scenarios.verify = [](const std::string& name) { select_scenarios({name}, catalog_folder()); };

  declare_rank_options(command, options);
  command.at("--ranks").help =
      "Numbers of ranks (of devices, under dp), such as 1,2,4. This and the next three replace "
      "that axis of each scenario";
  command.at("--backend").help += " (default: all that this machine has)";
  declare_axis(command, "--strategy", options.axes.strategies);
  declare_axis(command, "--precision", options.axes.precisions);
  Argument& variant =
      command.list("--variant", "Only these variants of the job; `explain` lists them",
                   into(options.axes.variants));
  Argument& shard =
      command.value("--shard", "I/N", "Only part I of N equal parts of the cases, such as 1/4",
                    [&](const std::string& text) { options.shard = parse_shard(text); });
  variant.heading = shard.heading = kMatrixHeading;
  shard.in_config = InConfig::refused;

  command.value("--seed", "N", "Seeds the weights, the data and its order (default: 0)",
                [&](const std::string& text) {
                  options.seed = parse_integer(text, 0, std::numeric_limits<std::int64_t>::max());
                });
  command.flag("--share-gpus", "Let ranks share real GPUs where there are too few",
               options.share_gpus);
  command.value("--jobs", "N", "Cases to run at once (default: the usable cores)",
                count_into(options.jobs, kMaxJobs));
}

void declare_case_options(Command& command, SharedOptions& options, bool with_repeat) {
  options.program = command.program;
  options.default_timeout = options.timeout;
  command.config_note = &options.config_note;
  command.footer = describe_exit_statuses(
      "something was judged, and nothing failed but what is known or in the baseline",
      "a case failed");

  command.value("--timeout", "SECONDS",
                fmt::format("The time limit for each launch of a case (default: {})",
                            options.timeout.count()),
                [&](const std::string& text) { options.timeout = parse_timeout(text); });
  if (with_repeat) {
    command.value("--repeat", "N", "Run each case N times; it fails if any run does (default: 1)",
                  count_into(options.repeat, kMaxRepeat));
  }
  Argument& out =
      command.value("--out", "DIR",
                    fmt::format("The folder for results.json, junit.xml and logs (default: {})",
                                options.out.string()),
                    into(options.out));
  out.in_config = InConfig::path;
  command.flag(kNoConfig, "Take no defaults from rankcheck.toml", options.no_config).in_config =
      InConfig::refused;
}

void declare_gate_options(Command& command, SharedOptions& options) {
  Argument& known = command.value(
      "--known", "FILE",
      "Accept the findings that this .toml file lists, or a built-in trainer's by its name",
      into(options.known_name));
  known.in_config = InConfig::name_or_path;
  known.verify = find_known_file;

  Argument& write_known = command.value("--write-known", "FILE",
                                        "Write this run's new findings to a new file for --known",
                                        into(options.write_known));
  write_known.in_config = InConfig::refused;

  Argument& baseline = command.values(
      "--baseline", "PATH",
      "Fail only on findings that this earlier run lacks: its results.json, its folder, or a "
      "folder of its shards' folders",
      into(options.baselines));
  baseline.in_config = InConfig::path;
  baseline.verify = find_earlier_results;
  Argument& no_baseline =
      command.flag(kNoBaseline, "Take no baseline from rankcheck.toml", options.no_baseline);
  no_baseline.in_config = InConfig::refused;
  known.heading = write_known.heading = baseline.heading = no_baseline.heading = kGateHeading;
}

void declare_ignore(Command& command, Ignored& ignored, std::string_view example) {
  command.list("--ignore", fmt::format("Checks or kinds to leave out, such as {}", example),
               [&](const std::string& item) { ignored.insert(parse_ignored(item)); });
}

void declare_gpu_memory(Command& command, std::optional<std::int64_t>& bytes) {
  command.value("--gpu-memory", "SIZE",
                "The memory of each virtual GPU, such as 24GiB (default: 80GiB)",
                [&](const std::string& text) { bytes = parse_gpu_memory(text); });
}

void declare_watch_options(Command& command, watch::WatchOptions& options) {
  command.value("--steps", "N", "Stop the script after N optimizer steps",
                count_into(options.steps, std::numeric_limits<int>::max()));
  declare_ignore(command, options.ignored, "data,update/never-updated");
  declare_gpu_memory(command, options.gpu_bytes);
  Argument& python =
      command.value("--python", "PATH", "The interpreter to use in place of the command's `python`",
                    into(options.python));
  python.in_config = InConfig::name_or_path;
  declare_rank_options(command, options);
  options.timeout = Seconds::zero();  // No value that can be given.
  declare_case_options(command, options);
  declare_gate_options(command, options);
  command.at("--ranks").help =
      "Start this many copies, as torchrun would, such as 1,2,4 (default: 2 if the script can "
      "run under a launcher, and otherwise the command as typed)";
  command.at("--backend").help =
      "virtual gives the script virtual GPUs, gloo hides real ones, and nccl and gloo-cuda "
      "require them (default: the machine as it is)";
  command.at("--timeout").help =
      "The time limit for each case (default: until 30 minutes pass without progress)";
  command.rest("COMMAND", "What starts one rank, such as `python train.py`", options.command);
}

std::string describe_exit_statuses(std::string_view passed, std::string_view failed) {
  return fmt::format(R"(Exit status:
  0      {}
  1      {}
  2      bad arguments or a bad file
  125    no failure, but no full verdict
  128+N  interrupted by signal N)",
                     passed, failed);
}

std::int64_t parse_integer(std::string_view text, std::int64_t lowest, std::int64_t highest) {
  const std::optional<std::int64_t> value = parse_number<std::int64_t>(text);
  if (value && *value >= lowest && *value <= highest) return *value;
  throw UsageError(
      fmt::format("expected an integer from {} to {}, found '{}'", lowest, highest, text));
}

Seconds parse_timeout(std::string_view text) {
  constexpr int kWeekSeconds = 7 * 24 * 3600;
  const std::optional<double> seconds = parse_number<double>(text);
  if (seconds && *seconds > 0 && *seconds <= kWeekSeconds) {
    return Seconds(*seconds);
  }
  throw UsageError(fmt::format("expected a number of seconds above 0 and up to {}, found '{}'",
                               kWeekSeconds, text));
}

}  // namespace rankcheck
