#include "harness/cli/commands.h"

#include <fmt/format.h>

#include "harness/cli/options.h"
#include "harness/commands/build.h"
#include "harness/commands/catalog.h"
#include "harness/commands/compare/compare.h"
#include "harness/commands/exec/exec.h"
#include "harness/commands/init.h"
#include "harness/commands/report.h"
#include "harness/commands/run/run.h"
#include "harness/commands/validate/validate.h"
#include "harness/job/limits.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

constexpr const char* kInitFooter = R"(Examples:
  rankcheck init                      for `run`: it also writes an adapter to fill in
  rankcheck init -- python train.py   for `compare`

It writes into the working folder, and overwrites nothing.)";

constexpr const char* kWatchFooter =
    "The script really runs, once for each case, and writes its usual files. A copy of each file\n"
    "that it overwrites or removes is kept under --out, in originals/.\n"
    "  rankcheck watch --ranks 2 -- python train.py --epochs 1\n"
    "  rankcheck watch --ranks 2,4 --backend virtual --steps 20 -- python train_on_gpus.py\n"
    "  rankcheck watch -- python starts_its_own_ranks.py\n\n";

constexpr const char* kCompareFooter =
    "The script runs several times, and its files are put back after each run.\n"
    "  rankcheck compare --ranks 2 -- python train.py\n"
    "  rankcheck compare --ranks 2 --against 'python train.py --tp 1' -- python train.py --tp 2\n"
    "  rankcheck compare --ranks 2 --against-commit main -- python train.py\n"
    "  rankcheck compare --ranks 2 --resume -- python train.py\n"
    "  rankcheck compare --resume-with 'python train.py --resume {checkpoint}' -- python "
    "train.py\n\n";

constexpr const char* kExecFooter = R"(Examples:
  rankcheck exec --gpus 4 -- pytest tests/multi_gpu
  rankcheck exec --gpus 2 --gpu-memory 24GiB -- torchrun --nproc-per-node 2 train.py

Exit status:
  1      a race or a deadlock
  125    something needed a real GPU
  other  the command's own)";

constexpr const char* kValidateFooter =
    "Examples:\n"
    "  rankcheck validate --expect-gpus 8\n"
    "  rankcheck validate --level standard --like accepted/results.json\n"
    "  srun rankcheck validate --level soak --duration 8h\n\n";

constexpr const char* kBuildFooter = R"(Parts:
  virtual-gpus  for exec, and for --backend virtual
  library       for run with a trainer of your own, and for find_package(rankcheck)
  reference     for reproduce, and for run with the reference trainer
  validator     for validate, along with the reference trainer

They go into $RANKCHECK_CACHE, which is ~/.cache/rankcheck/parts by default.)";

constexpr const char* kReportFooter = R"(Examples:
  rankcheck report rankcheck-results
  rankcheck report shard-1 shard-2 --out merged
  rankcheck report rankcheck-results --compare results-of-main

It exits 0 once it has written both files, whatever their verdict.)";

/// "90", "90s", "30m" or "8h"
double parse_duration(const std::string& text) {
  constexpr double kWeekSeconds = 7 * 24 * 3600;
  const double unit = text.ends_with('h') ? 3600 : text.ends_with('m') ? 60 : 1;
  const bool has_unit = unit > 1 || text.ends_with('s');
  const auto number = parse_number<double>(text.substr(0, text.size() - (has_unit ? 1 : 0)));
  if (number && *number > 0 && *number * unit <= kWeekSeconds) return *number * unit;
  throw UsageError(
      fmt::format("expected a time of up to a week, such as 90s, 30m or 8h, found '{}'", text));
}

/// Gloo cannot send or receive a CUDA tensor.
Backend parse_backend(const std::string& text) {
  const std::optional<Backend> backend = from_name<Backend>(text);
  if (backend && backend != Backend::gloo_cuda) return *backend;
  throw UsageError(unknown_name("value", text, name_list("nccl", "gloo", "virtual")));
}

/// "*.qkv.weight:0"
std::pair<std::string, int> parse_sharded(const std::string& text) {
  constexpr int kLastAxis = 7;
  const std::size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0) {
    throw UsageError(fmt::format("expected NAME:AXIS, such as '*.up.weight:0', found '{}'", text));
  }
  return {text.substr(0, colon), parse_integer(text.substr(colon + 1), 0, kLastAxis)};
}

void declare_init(Command& command) {
  auto& script = command.make_options<std::vector<std::string>>();
  command.summary = "Write a starting rankcheck.toml, for a trainer or for a script";
  Argument& rest = command.rest(
      "COMMAND", "What starts one rank of a script, such as `python train.py`", script);
  rest.required = false;
  command.footer = kInitFooter;
  command.run = [&] { return write_starting_files(script); };
}

void declare_list(Command& command) {
  auto& as_json = command.make_options<bool>();
  command.summary = "List the catalog's scenarios";
  command.flag("--json", "Print an array of name, family, summary, source and faults", as_json);
  command.run = [&] { return list_scenarios(as_json); };
}

void declare_explain(Command& command) {
  auto& scenario = command.make_options<std::string>();
  command.summary = "Tell a scenario's story, its faults, and what catches them";
  command.positional("SCENARIO", "A scenario, a family or a .toml file", scenario);
  command.run = [&] { return explain_scenarios(scenario); };
}

void declare_reproduce(Command& command) {
  auto& options = command.make_options<SharedOptions>();
  command.summary = "Prove that each fault is caught, and that the sound trainer passes";
  declare_scenario_options(command, options);
  declare_case_options(command, options);
  command.footer =
      describe_exit_statuses("each fault did as its scenario says, and the sound trainer passed",
                             "a fault escaped, or the sound trainer failed");
  command.run = [&] { return reproduce_faults(options); };
}

void declare_watch(Command& command) {
  auto& options = command.make_options<watch::WatchOptions>();
  command.summary = "Run an unmodified training script, and check what it does";
  declare_watch_options(command, options);
  command.footer = kWatchFooter + command.footer;
  command.run = [&] { return watch::watch_script(options); };
}

void declare_compare(Command& command) {
  auto& options = command.make_options<compare::CompareOptions>();
  command.summary =
      "Compare a script with itself on one rank, at another commit, or after a resume";
  command.value("--against", "COMMAND",
                "The command for the run on one rank (default: the same command)",
                into(options.against));
  command.value("--against-commit", "REVISION", "Compare the working tree with this commit",
                into(options.against_commit));
  command.flag("--resume", "Stop after a checkpoint and start again; the script resumes by itself",
               options.resume);
  command.value("--resume-with", "COMMAND",
                "Like --resume, but start again with this command, where {checkpoint} is the "
                "checkpoint's path",
                into(options.resume_with));
  for (const char* name : {"--against", "--against-commit", "--resume", "--resume-with"}) {
    command.at(name).is_exclusive = true;
  }
  command.values("--sharded", "NAME:AXIS",
                 "The ranks cut these parameters along this axis; NAME may have a *",
                 [&](const std::string& text) { options.sharded.push_back(parse_sharded(text)); });
  declare_watch_options(command, options);
  command.at("--steps").help =
      fmt::format("Compare this many optimizer steps (default: {})", compare::kDefaultSteps);
  command.at("--ranks").help =
      "Start this many copies, as torchrun would, such as 2,4 (default: 2)";
  command.at("--timeout").help =
      "The time limit for each run (default: until 30 minutes pass without progress)";
  command.footer = kCompareFooter + command.footer;
  command.run = [&] { return compare::compare_script(options); };
}

void declare_exec(Command& command) {
  auto& options = command.make_options<exec::ExecOptions>();
  command.summary = "Run any command on virtual GPUs, and report races and deadlocks";
  command.value("--gpus", "N",
                fmt::format("The number of virtual GPUs (default: {})", options.gpus),
                [&](const std::string& text) {
                  options.gpus = static_cast<int>(parse_integer(text, 1, kMaxRanks));
                });
  declare_gpu_memory(command, options.gpu_bytes);
  declare_ignore(command, options.ignored, "streams/reused-too-early");
  command.rest("COMMAND", "The command to run. Its children have the GPUs too", options.command);
  command.footer = kExecFooter;
  command.run = [&] { return exec::run_on_virtual_gpus(options); };
}

void declare_validate(Command& command) {
  auto& options = command.make_options<validate::ValidateOptions>();
  command.summary = "Accept or reject hardware: name the device, link or host that is bad";
  command.value(
      "--level", "LEVEL",
      "quick (the default; about a minute on GPUs), standard (ten times that) or soak",
      [&](const std::string& text) { options.level = parse_name<validate::Level>(text); });
  command.value("--duration", "TIME", "How long a soak lasts, such as 90s, 30m or 8h",
                [&](const std::string& text) { options.duration_s = parse_duration(text); });
  command.value("--expect-gpus", "N", "Fail a host that has fewer GPUs",
                count_into(options.expected_gpus, kMaxRanks));
  Argument& like = command.value(
      "--like", "PATH", "Compare bandwidth and arithmetic with an accepted machine's results.json",
      into(options.like));
  like.in_config = Argument::InConfig::path;
  command.list(
      "--stage", "Only these of collectives, links, arithmetic and training, and the inventory",
      [&](const std::string& item) { options.stages.insert(parse_name<validate::Stage>(item)); });
  command.value("--backend", "NAME",
                "nccl, gloo or virtual (default: nccl, or gloo if there is no GPU)",
                [&](const std::string& text) { options.axes.backends = {parse_backend(text)}; });
  command.value("--ranks", "N",
                "Devices to validate (default: the launcher's ranks, all GPUs, or 2 to 8 cores)",
                [&](const std::string& text) {
                  options.axes.ranks = {static_cast<int>(parse_integer(text, 1, kMaxRanks))};
                });
  command.flag("--share-gpus", "Let ranks share real GPUs where there are too few",
               options.share_gpus);
  declare_case_options(command, options, /*with_repeat=*/false);
  command.at("--timeout").help = fmt::format(
      "How long a stage may make no progress, and the limit for each launch of a training case "
      "(default: {})",
      options.timeout.count());
  command.footer = kValidateFooter + describe_exit_statuses("accepted", "rejected");
  command.run = [&] { return validate::validate_hardware(options); };
}

void declare_report(Command& command) {
  auto& options = command.make_options<ReportOptions>();
  command.summary = "Render results as report.html, and as summary.md for a pull request";
  command.footer = kReportFooter;
  Argument& results = command.positionals(
      "DIR", "A run's folder, its results.json, or a folder of runs' folders; several are merged",
      options.results);
  results.required = true;
  command.values("--compare", "PATH",
                 "An earlier run: mark what is new, gone, still failing or fixed since",
                 into(options.earlier));
  command.value("--out", "DIR",
                "The folder for report.html and summary.md (default: the first DIR)",
                into(options.out));
  command.run = [&] { return render_report(options); };
}

void declare_build(Command& command) {
  auto& options = command.make_options<BuildOptions>();
  command.summary = "Compile the parts that link LibTorch now, and not when they are first needed";
  command.positionals("PART", "Build only these parts, and what they need (default: all)",
                      options.parts);
  command.value("--python", "PATH", kPythonHelp, into(options.python));
  command.flag("--fresh", "Compile them again, as after installing CUDA's headers", options.afresh);
  command.flag("--json", "Print torch's version and folder, and the parts' folder",
               options.as_json);
  command.footer = kBuildFooter;
  command.run = [&] { return build_parts(options); };
}

}  // namespace

Commands declare_commands(const std::string& program) {
  Commands commands;
  declare_init(commands.emplace_back("init", program));
  declare_list(commands.emplace_back("list", program));
  declare_explain(commands.emplace_back("explain", program));
  declare_run(commands.emplace_back("run", program));
  declare_reproduce(commands.emplace_back("reproduce", program));
  declare_watch(commands.emplace_back("watch", program));
  declare_compare(commands.emplace_back("compare", program));
  declare_exec(commands.emplace_back("exec", program));
  declare_bisect(commands.emplace_back("bisect", program));
  declare_validate(commands.emplace_back("validate", program));
  declare_report(commands.emplace_back("report", program));
  declare_build(commands.emplace_back("build", program));
  return commands;
}

}  // namespace rankcheck
