#include "harness/commands/watch/watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "harness/checks/streams/streams.h"
#include "harness/commands/collector.h"
#include "harness/commands/rerun.h"
#include "harness/commands/watch/choice_of_ranks.h"
#include "harness/launch/cluster/launcher.h"
#include "harness/results/text.h"
#include "harness/results/verdict.h"
#include "harness/support/text.h"
#include "harness/support/user_files.h"
#include "harness/trace/case_folder.h"

namespace rankcheck::watch {
namespace {

constexpr int kTailLines = 20;

/// The script or module that the command runs, or else its program.
std::string script_name(const std::vector<std::string>& command) {
  auto word = std::ranges::find_if(command, [](const std::string& each) {
    return each.ends_with(".py") || each.ends_with(".sh");
  });
  if (word == command.end()) word = std::ranges::find(command, "-m");
  if (word != command.end() && *word == "-m") ++word;
  return fs::path(word == command.end() ? command.front() : *word).filename();
}

std::string rerun_of(const ScriptCommand& command, const ScriptSpec& spec,
                     const WatchOptions& options) {
  std::vector<std::string> words = {command.name};
  if (spec.backend) add_option(words, "--backend", *spec.backend);
  if (spec.ranks) add_option(words, "--ranks", *spec.ranks);
  if (spec.steps) add_option(words, "--steps", *spec.steps);
  if (spec.gpu_bytes)
    add_option(words, "--gpu-memory", fmt::format("{}MiB", *spec.gpu_bytes >> 20));
  for (const std::string& name : options.ignored) add_option(words, "--ignore", name);
  words.insert(words.end(), command.own_options.begin(), command.own_options.end());
  return rerun_command(std::move(words), options, spec.command);
}

CaseResult plan_case(const ScriptCommand& command, const ScriptSpec& spec,
                     const WatchOptions& options) {
  CaseResult planned;
  planned.scenario = command.name;
  planned.trainer = script_name(options.command);
  planned.backend = spec.backend.value_or(Backend::gloo);
  planned.ranks = spec.ranks.value_or(1);
  planned.strategy = planned.ranks > 1 ? Strategy::ddp : Strategy::single;
  planned.variant = command.variant;
  planned.id = command.name;
  if (command.variant) planned.id += "." + *command.variant;
  planned.id += "." + planned.trainer;
  if (spec.backend) planned.id += fmt::format(".{}", *spec.backend);
  if (spec.ranks) planned.id += fmt::format(".{}", *spec.ranks);
  // It names a folder.
  std::ranges::replace_if(
      planned.id, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '_'; },
      '-');
  planned.rerun = rerun_of(command, spec, options);
  return planned;
}

std::vector<ScriptSpec> cross(const WatchOptions& options) {
  const auto or_unset = []<class T>(const std::set<T>& values) {
    std::vector<std::optional<T>> all(values.begin(), values.end());
    if (all.empty()) all.emplace_back();
    return all;
  };
  std::vector<ScriptSpec> specs;
  for (const std::optional<Backend> backend : or_unset(options.axes.backends)) {
    for (const std::optional<int> ranks : or_unset(options.axes.ranks)) {
      specs.push_back({with_interpreter(options.command, options), ranks, backend, options.steps});
      specs.back().gpu_bytes = options.gpu_bytes;
      if (options.timeout != options.default_timeout) specs.back().timeout = options.timeout;
    }
  }
  return specs;
}

void run_case(const ScriptCommand& command, Collector& collector, std::size_t index,
              const ScriptSpec& spec, CaseResult result, Originals& originals) {
  const Clock::time_point start = Clock::now();
  std::optional<TemporaryFolder> folder;
  const Judgement judgement =
      command.judge({spec, result, folder, originals, [&] { collector.tick(); }});
  result.originals = originals.collect();
  result.seconds = Seconds(Clock::now() - start).count();
  decide_verdict(result, judgement);
  for (int copy = 0; result.went_wrong(); ++copy) {
    const fs::path log = RankFiles(folder->path(), copy).log;
    if (!fs::exists(log)) break;
    result.log_tails.push_back(last_lines(log, kTailLines));
  }
  collector.record(index, std::move(result), folder->path());
}

Judgement watch_case(const ScriptCase& each, const Ignored& ignored) {
  ScriptSpec spec = each.spec;
  const Watched watched = launch_on_fitting_ranks(spec, [&](const ScriptSpec& tried) {
    return launch(tried, each.folder.emplace().path(), each.originals, each.tick);
  });
  return judge_watched(watched, each.spec, ignored, each.result);
}

}  // namespace

std::vector<std::string> with_interpreter(std::vector<std::string> command,
                                          const WatchOptions& options) {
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

Judgement judge_watched(const Watched& watched, const ScriptSpec& spec, const Ignored& ignored,
                        CaseResult& result) {
  const Observation& seen = watched.observation;
  result.ranks = seen.ranks();
  result.strategy = seen.strategy();
  result.parallelism = seen.parallelism();
  result.precision = seen.precision();
  if (!spec.backend && seen.uses_gpus()) result.backend = Backend::nccl;
  result.device_kind = !seen.uses_gpus()                       ? "cpu"
                       : spec.backend == Backend::virtual_gpus ? "virtual"
                                                               : "cuda";
  Judgement judgement = seen.judge(watched.timed_out, ignored);
  result.notes = judge_streams(watched.gpus, ignored, judgement);
  if (spec.ranks > 1 && spec.ranks != result.ranks && judgement.gaps.empty()) {
    judgement.gaps.push_back(fmt::format("--ranks asks for {}, but the script starts {} itself",
                                         *spec.ranks, count_of(result.ranks, "rank")));
  }
  return judgement;
}

Conclusion run_script_cases(const ScriptCommand& command, WatchOptions& options) {
  if (const std::optional<Launcher> launcher = find_launcher(current_environment())) {
    throw UsageError(fmt::format(
        "{0} was started by {1}, but it starts the script's ranks itself. Run it once, on one "
        "machine: rankcheck {0} --ranks {2} -- COMMAND",
        command.name, launcher->name, launcher->size));
  }
  if (options.gpu_bytes && options.axes.backends != std::set{Backend::virtual_gpus}) {
    throw UsageError("--gpu-memory is for virtual GPUs: add --backend virtual");
  }
  for (const std::string& word : options.command) {
    if (word.ends_with(".py")) refuse_utf16(word);
  }
  const std::vector<ScriptSpec> specs = cross(options);
  const std::string first_line =
      fmt::format("{}: {}", command.notice, shell_command(specs.front().command));
  return Collector::collect(command.name, options, first_line, [&](Collector& collector) {
    std::vector<CaseResult> planned;
    planned.reserve(specs.size());
    for (const ScriptSpec& spec : specs) planned.push_back(plan_case(command, spec, options));
    // One at a time, as they write the same files.
    collector.begin(planned, {}, /*jobs=*/1);
    Originals originals(options.out);
    try {
      for (std::size_t index = 0; index < specs.size(); ++index) {
        for (int run = 0; run < options.repeat; ++run) {
          collector.started(index);
          run_case(command, collector, index, specs[index], planned[index], originals);
        }
      }
    } catch (const std::exception&) {
      collector.console().say(originals.describe());
      throw;
    }
    collector.console().say(originals.describe());
  });
}

int watch_script(WatchOptions options) {
  const ScriptCommand command{
      .name = kWatchScenario,
      .notice = "The script really runs, once for each case, and writes its usual files",
      .judge = [&](const ScriptCase& each) { return watch_case(each, options.ignored); }};
  return exit_status([&] { return run_script_cases(command, options); });
}

}  // namespace rankcheck::watch
