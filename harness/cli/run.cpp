// The arguments of `run`. With --failed, the earlier run's rerun commands give some of them.
#include "harness/commands/run/run.h"

#include <fmt/format.h>

#include "harness/cli/command_line.h"
#include "harness/cli/commands.h"
#include "harness/cli/options.h"
#include "harness/results/text.h"
#include "harness/support/has.h"

namespace rankcheck {
namespace {

constexpr const char* kScenarios = "SCENARIO";

/// What a case's rerun command has beside its place in the matrix.
constexpr std::array kRestored = {"--trainer", "--python", "--fault", "--seed",
                                  "--timeout", "--repeat", "--known", "--share-gpus"};

/// The arguments with which the failures of an earlier run were run.
class EarlierArguments {
 public:
  void add(const CaseResult& failure) {
    const std::vector<std::string> words = shell_words(failure.rerun);
    Invocation rerun = check_arguments({words.begin() + 1, words.end()});
    if (rerun.given[kScenarios].size() != 1) throw UsageError("it does not name one scenario");
    const std::string& scenario = rerun.given[kScenarios].front();
    if (!has(scenarios_, scenario)) scenarios_.push_back(scenario);
    ranks_.insert(failure.ranks);

    std::map<std::string, std::string> options;
    for (const char* name : kRestored) {
      if (rerun.given.contains(name)) options[name] = rerun.given[name].front();
    }
    if (first_id_ && options != options_) {
      throw UsageError(fmt::format("its options are not those of {}; name one run", *first_id_));
    }
    first_id_ = first_id_.value_or(failure.id);
    options_ = std::move(options);
  }

  /// Hands them to `command`, but for those that are `given`. Returns a line that says so.
  std::string restore(Command& command, const std::set<std::string>& given) const {
    const auto read = [&](const std::string& name, const std::string& value) {
      const Argument& argument = command.at(name);
      try {
        if (argument.verify) argument.verify(value);
      } catch (const UsageError& error) {
        throw UsageError(
            fmt::format("{}: the earlier run's {} will not do, so give one on the command line: {}",
                        kFailedOption, name, error.what()));
      }
      argument.read(value);
    };
    if (!given.contains(kScenarios)) {
      for (const std::string& scenario : scenarios_) read(kScenarios, scenario);
    }
    if (!given.contains("--ranks")) {  // Or a launcher would narrow them to its own number.
      for (const int ranks : ranks_) read("--ranks", std::to_string(ranks));
    }
    std::vector<std::string> words;
    for (const auto& [name, value] : options_) {
      if (given.contains(name)) continue;
      read(name, value);
      words.push_back(name);
      if (command.at(name).form != Argument::Form::flag) words.push_back(value);
    }
    return words.empty() ? "" : "From the earlier run: " + shell_command(words);
  }

 private:
  std::optional<std::string> first_id_;
  std::vector<std::string> scenarios_;
  RankSet ranks_;
  std::map<std::string, std::string> options_;
};

void recall_failures(Command& command, RunOptions& options, const Invocation& invocation) {
  if (options.failed.empty()) return;
  if (options.shard) throw UsageError("--failed and --shard each choose the cases; give one");
  std::set<std::string> given;
  for (const auto& each : invocation.given) given.insert(each.first);
  if (options.known_name) given.insert("--known");  // rankcheck.toml may have gained one since.
  EarlierArguments earlier;
  options.failures.emplace(options.failed, [&](const CaseResult& each) { earlier.add(each); });
  const std::string note = earlier.restore(command, given);
  if (!note.empty() && !options.config_note.empty()) options.config_note += '\n';
  options.config_note += note;
}

}  // namespace

void declare_run(Command& command) {
  using InConfig = Argument::InConfig;
  auto& options = command.make_options<RunOptions>();
  command.summary = "Run scenarios on a trainer, and check what it does";
  Argument& trainer = command.value("--trainer", "TRAINER", trainer_help(), into(options.trainer));
  trainer.verify = [](const std::string& name) { choose_trainer(name, /*with_faults=*/false); };
  Argument& python = command.value("--python", "PATH", kPythonHelp, into(options.python));
  python.verify = [](const std::string& path) { usable_python(path); };
  trainer.in_config = python.in_config = InConfig::name_or_path;
  Argument& fault =
      command.value("--fault", "NAME",
                    "Put this fault into the reference trainer, and run the scenarios that list it",
                    into(options.fault));
  Argument& list = command.flag(
      "--list", "Run nothing; print each case's id, a tab and its command", options.list);
  fault.in_config = list.in_config = InConfig::refused;
  declare_scenario_options(command, options);
  declare_case_options(command, options);
  declare_gate_options(command, options);
  Argument& failed = command.values(
      kFailedOption, "PATH",
      "Run only the cases that went wrong in these results, with the trainer and seed they had",
      into(options.failed));
  failed.heading = command.at("--baseline").heading;
  failed.in_config = InConfig::refused;
  command.complete = [&](const Invocation& invocation) {
    recall_failures(command, options, invocation);
  };
  command.run = [&] { return run_scenarios(options); };
}

}  // namespace rankcheck
