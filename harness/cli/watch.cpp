#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <limits>

#include "harness/cli/commands.h"
#include "harness/cli/flow.h"
#include "harness/cli/rerun.h"
#include "harness/commands/watch/choice_of_ranks.h"
#include "harness/launch/cluster/launcher.h"
#include "harness/results/text.h"
#include "harness/results/verdict.h"
#include "harness/support/text.h"
#include "harness/support/user_files.h"
#include "harness/trace/case_folder.h"

namespace rankcheck {
namespace {

using watch::ScriptSpec;

constexpr int kLogLines = 20;

constexpr const char* kWatchFooter =
    "The script really runs, once for each case, and writes its usual files. A copy of each file\n"
    "that it overwrites or removes is kept under --out, in originals/.\n"
    "  rankcheck watch --ranks 2 -- python train.py --epochs 1\n"
    "  rankcheck watch --ranks 2,4 --backend virtual --steps 20 -- python train_on_gpus.py\n"
    "  rankcheck watch -- python starts_its_own_ranks.py\n\n";

struct WatchOptions {
  std::vector<std::string> command;
  std::optional<std::string> python;
  std::optional<int> steps;
  watch::Ignored ignored;
};

/// "data" or "data/same-order"
std::string parse_ignored(const std::string& text) {
  const std::size_t slash = text.find('/');
  const std::string check = text.substr(0, slash);
  if (!from_name<Check>(check)) throw UsageError(unknown_name("check", check, Names<Check>::names));
  const std::vector<std::string_view> kinds = kinds_of(*from_name<Check>(check));
  if (slash != std::string::npos && std::ranges::count(kinds, text.substr(slash + 1)) == 0) {
    throw UsageError(unknown_name("kind", text.substr(slash + 1), kinds));
  }
  return text;
}

std::vector<std::string> with_interpreter(const WatchOptions& options) {
  std::vector<std::string> command = options.command;
  if (!options.python) return command;
  if (command.front().ends_with(".py")) {
    command.insert(command.begin(), *options.python);
  } else if (fs::path(command.front()).filename().string().starts_with("python")) {
    command.front() = *options.python;
  } else {
    throw UsageError("--python: the command must start with `python` or with a .py file");
  }
  return command;
}

/// The script or module that the command runs, or else its program.
std::string script_name(const std::vector<std::string>& command) {
  auto word = std::ranges::find_if(command, [](const std::string& each) {
    return each.ends_with(".py") || each.ends_with(".sh");
  });
  if (word == command.end()) word = std::ranges::find(command, "-m");
  if (word != command.end() && *word == "-m") ++word;
  return fs::path(word == command.end() ? command.front() : *word).filename();
}

std::string rerun_of(const ScriptSpec& spec, const WatchOptions& options,
                     const SharedOptions& shared) {
  std::vector<std::string> words = {"rankcheck", "watch"};
  const auto add = [&](const char* option, const auto& value) {
    words.insert(words.end(), {option, fmt::to_string(value)});
  };
  if (spec.backend) add("--backend", name_of(*spec.backend));
  if (spec.ranks) add("--ranks", *spec.ranks);
  if (spec.steps) add("--steps", *spec.steps);
  for (const std::string& name : options.ignored) add("--ignore", name);
  for (std::string& word : flow_options_again(shared)) words.push_back(std::move(word));
  words.emplace_back("--");
  words.insert(words.end(), spec.command.begin(), spec.command.end());
  return shell_command(words);
}

CaseResult plan_case(const ScriptSpec& spec, const WatchOptions& options,
                     const SharedOptions& shared) {
  CaseResult planned;
  planned.scenario = kWatchScenario;
  planned.trainer = script_name(options.command);
  planned.backend = spec.backend.value_or(Backend::gloo);
  planned.ranks = spec.ranks.value_or(1);
  planned.strategy = planned.ranks > 1 ? Strategy::ddp : Strategy::single;
  planned.id = fmt::format("{}.{}", kWatchScenario, planned.trainer);
  if (spec.backend) planned.id += fmt::format(".{}", *spec.backend);
  if (spec.ranks) planned.id += fmt::format(".{}", *spec.ranks);
  // It names a folder.
  std::ranges::replace_if(
      planned.id, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '_'; },
      '-');
  planned.rerun = rerun_of(spec, options, shared);
  return planned;
}

std::vector<ScriptSpec> cross(const WatchOptions& options, const SharedOptions& shared) {
  const auto or_unset = []<class T>(const std::set<T>& values) {
    std::vector<std::optional<T>> all(values.begin(), values.end());
    if (all.empty()) all.emplace_back();
    return all;
  };
  std::vector<ScriptSpec> specs;
  for (const std::optional<Backend> backend : or_unset(shared.axes.backends)) {
    for (const std::optional<int> ranks : or_unset(shared.axes.ranks)) {
      specs.push_back({with_interpreter(options), ranks, backend, options.steps});
      if (shared.timeout != shared.default_timeout) specs.back().timeout = shared.timeout;
    }
  }
  return specs;
}

void run_case(Flow& flow, std::size_t index, ScriptSpec spec, CaseResult result,
              const watch::Ignored& ignored, watch::Originals& originals) {
  const Clock::time_point start = Clock::now();
  const auto tick = [&] { flow.tick(); };
  const std::optional<int> ranks_asked_for = spec.ranks;
  std::optional<TemporaryFolder> folder;
  const watch::Watched watched = watch::launch_on_fitting_ranks(spec, [&](const ScriptSpec& each) {
    return watch::launch(each, folder.emplace().path(), originals, tick);
  });
  result.originals = originals.collect();
  const watch::Observation& seen = watched.observation;
  result.seconds = Seconds(Clock::now() - start).count();
  result.ranks = seen.ranks();
  result.strategy = seen.strategy();
  result.parallelism = seen.parallelism();
  result.precision = seen.precision();
  if (!spec.backend && seen.uses_gpus()) result.backend = Backend::nccl;
  result.device_kind = !seen.uses_gpus()                       ? "cpu"
                       : spec.backend == Backend::virtual_gpus ? "virtual"
                                                               : "cuda";
  Judgement judgement = seen.judge(watched.timed_out, ignored);
  if (ranks_asked_for > 1 && ranks_asked_for != result.ranks && judgement.gaps.empty()) {
    judgement.gaps.push_back(fmt::format("--ranks asks for {}, but the script starts {} itself",
                                         *spec.ranks, count_of(result.ranks, "rank")));
  }
  decide_verdict(result, judgement);
  for (int copy = 0; result.went_wrong() && copy < spec.ranks.value_or(1); ++copy) {
    result.log_tails.push_back(last_lines(RankFiles(folder->path(), copy).log, kLogLines));
  }
  flow.record(index, std::move(result), folder->path());
}

Conclusion watch_cases(const WatchOptions& options, const SharedOptions& shared) {
  if (const std::optional<Launcher> launcher = find_launcher(current_environment())) {
    throw UsageError(fmt::format(
        "watch was started by {}, but it starts the script's ranks itself. Run it once, on one "
        "machine: rankcheck watch --ranks {} -- COMMAND",
        launcher->name, launcher->size));
  }
  for (const std::string& word : options.command) {
    if (word.ends_with(".py")) refuse_utf16(word);
  }
  const std::vector<ScriptSpec> specs = cross(options, shared);
  const std::string first_line =
      fmt::format("The script really runs, once for each case, and writes its usual files: {}",
                  shell_command(specs.front().command));
  return run_flow("watch", shared, first_line, [&](Flow& flow) {
    std::vector<CaseResult> planned;
    planned.reserve(specs.size());
    for (const ScriptSpec& spec : specs)
      planned.push_back(plan_case(spec, options, flow.options()));
    // One at a time, as they write the same files.
    flow.begin(planned, {}, /*jobs=*/1);
    watch::Originals originals(flow.options().out);
    try {
      for (std::size_t index = 0; index < specs.size(); ++index) {
        for (int run = 0; run < flow.options().repeat; ++run) {
          flow.started(index);
          run_case(flow, index, specs[index], planned[index], options.ignored, originals);
        }
      }
    } catch (const std::exception&) {
      flow.say(originals.describe());
      throw;
    }
    flow.say(originals.describe());
  });
}

class WatchCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.summary = "Check an unmodified training script, which really runs";
    arguments.value("--steps", "N", "Stop the script after N optimizer steps",
                    [&](const std::string& text) {
                      options_.steps =
                          static_cast<int>(parse_integer(text, 1, std::numeric_limits<int>::max()));
                    });
    arguments.list("--ignore", "Checks or kinds to leave out, such as data,update/never-updated",
                   [&](const std::string& item) { options_.ignored.insert(parse_ignored(item)); });
    Argument& python =
        arguments.value("--python", "PATH", "Runs the script, in place of the command's `python`",
                        [&](const std::string& text) { options_.python = text; });
    python.in_config = Argument::InConfig::name_or_path;
    declare_rank_options(arguments, shared_);
    shared_.timeout = Seconds::zero();  // No value that can be given.
    declare_flow_options(arguments, shared_);
    declare_gate_options(arguments, shared_);
    arguments.at("--ranks").help =
        "Start this many copies, as torchrun would, such as 1,2,4 (default: 2 if the script can "
        "run under a launcher, and otherwise the command as typed)";
    arguments.at("--backend").help =
        "virtual gives the script virtual GPUs, gloo hides real ones, and nccl and gloo-cuda "
        "require them (default: the machine as it is)";
    arguments.at("--timeout").help =
        "For each case (default: none, but for 30 minutes without progress)";
    arguments.footer = kWatchFooter + arguments.footer;
    arguments.rest("COMMAND", "What starts one rank, such as `python train.py`", options_.command);
  }

  int run(const Invocation& /*invocation*/) override {
    return exit_status([&] { return watch_cases(options_, shared_); });
  }

 private:
  SharedOptions shared_;
  WatchOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_watch_command() { return std::make_unique<WatchCommand>(); }

}  // namespace rankcheck
