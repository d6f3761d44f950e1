#include <fmt/format.h>

#include <iostream>
#include <set>

#include "harness/catalog/catalog.h"
#include "harness/cli/across_ranks.h"
#include "harness/cli/cases.h"
#include "harness/cli/commands.h"
#include "harness/cli/config.h"
#include "harness/cli/execute.h"
#include "harness/cli/failures.h"
#include "harness/cli/refusal.h"
#include "harness/cli/rerun.h"
#include "harness/cli/shards.h"
#include "harness/cli/shortfalls.h"
#include "harness/support/layout.h"

namespace rankcheck {
namespace {

struct RunOptions {
  std::optional<std::string> trainer;
  std::optional<std::string> python;
  std::optional<std::string> fault;
  bool list = false;
  std::vector<fs::path> failed;
  std::optional<Failures> failures;  ///< What `failed` holds.

  [[nodiscard]] TrainerChoice choose() const {
    return choose_trainer(trainer.value_or(kReferenceTrainer), fault.has_value(), python);
  }
};

void keep_those_with_fault(std::vector<Scenario>& scenarios, const std::string& name) {
  std::set<std::string_view> listed;
  for (const Scenario& scenario : scenarios) {
    for (const FaultSpec& fault : scenario.faults) listed.insert(fault.name);
  }
  if (!listed.contains(name)) throw UsageError("--fault: " + unknown_name("fault", name, listed));
  std::erase_if(scenarios, [&](const Scenario& each) { return each.find_fault(name) == nullptr; });
}

/// Starts no trainer, so the list is quick, and the same on every machine.
Conclusion list_cases(const std::vector<Case>& cases, const SharedOptions& shared) {
  for (const Case& each : cases) {
    if (shared.deselected.contains(each.id())) continue;
    const std::string command = run_alone(each, shared);
    if (command.find_first_of("\t\n") != std::string::npos) {
      throw UsageError("--list: a path has a tab or a line break in it: " + command);
    }
    std::cout << each.id() << '\t' << command << '\n';
  }
  return Conclusion::passed;
}

Conclusion run_cases(SharedOptions shared, const RunOptions& options) {
  std::vector<Scenario> scenarios = select_scenarios(shared.scenarios, catalog_folder());
  // Under --failed, they only narrow the cases.
  if (!options.failures) shared.named_scenarios = name_scenarios(shared.scenarios, scenarios);
  if (options.fault) keep_those_with_fault(scenarios, *options.fault);
  read_known_option(shared, scenarios);

  const TrainerChoice trainer = options.choose();
  std::vector<Case> cases = options.failures
                                ? options.failures->cases(scenarios, shared.axes, trainer)
                                : cross(scenarios, shared.axes, trainer);
  for (Case& each : cases) each.fault = options.fault;
  shared.fault = options.fault;
  if (shared.shard) shared.deselected = other_shards(cases, *shared.shard);
  if (options.failures) {
    shared.rerun_of = options.failures->earlier_run(shared.out);
    shared.deselected = options.failures->others(cases, shared.baselines);
    // As if these were asked for by name, so that no absent backend is left out in silence.
    shared.axes = {};
    for (const Case& each : cases) {
      shared.axes.backends.insert(each.point.backend);
      shared.axes.ranks.insert(each.point.ranks);
    }
  }
  if (options.list) return list_cases(cases, shared);
  return execute("run", cases, shared, options.failures ? Skips::fall_short : Skips::allowed);
}

class RunCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    using InConfig = Argument::InConfig;
    arguments.summary = "Run scenarios on a trainer, and check what it does";
    Argument& trainer = arguments.value("--trainer", "TRAINER", trainer_help(),
                                        [&](const std::string& text) { options_.trainer = text; });
    trainer.verify = [](const std::string& name) { choose_trainer(name, /*with_faults=*/false); };
    Argument& python = arguments.value("--python", "PATH",
                                       "Runs a Python trainer (default: the interpreter that "
                                       "rankcheck was built or installed with)",
                                       [&](const std::string& text) { options_.python = text; });
    python.verify = [](const std::string& path) { choose_trainer("torch-ddp", false, path); };
    trainer.in_config = python.in_config = InConfig::name_or_path;
    Argument& fault = arguments.value(
        "--fault", "NAME",
        "Put this fault into the reference trainer, and run the scenarios that list it",
        [&](const std::string& text) { options_.fault = text; });
    Argument& list = arguments.flag(
        "--list", "Run nothing; print each case's id, a tab and its command", options_.list);
    fault.in_config = list.in_config = InConfig::refused;
    declare_scenario_options(arguments, shared_);
    declare_jobs_option(arguments, shared_);
    declare_flow_options(arguments, shared_);
    declare_gate_options(arguments, shared_);
    Argument& failed = arguments.values(
        kFailedOption, "PATH",
        "Run only the cases that went wrong in these results, with the trainer and seed they had",
        [&](const std::string& text) { options_.failed.emplace_back(text); });
    failed.heading = arguments.at("--baseline").heading;
    failed.in_config = InConfig::refused;
    arguments_ = &arguments;
  }

  int run(const Invocation& invocation) override {
    if (!options_.failed.empty()) {
      const int status = exit_status([&] { return recall_failures(invocation); });
      if (status != 0) return status;
    }
    if (options_.list) return exit_status([&] { return run_cases(shared_, options_); });
    if (!options_.trainer && !options_.fault) {
      const int status = exit_status([&] { return tell_of_default_trainer(invocation); });
      if (status != 0) return status;
    }
    const auto trainers = [&] { return std::vector{options_.choose().command}; };
    return run_across_ranks(shared_, trainers, [&](const SharedOptions& fitted) {
      return run_cases(fitted, options_);
    });
  }

 private:
  /// A gate that has lost its rankcheck.toml would otherwise pass, with none of the user's code.
  Conclusion tell_of_default_trainer(const Invocation& invocation) {
    const bool is_bare = !shared_.no_config && !options_.failures && !find_config();
    if (is_bare && !invocation.given.contains("SCENARIO")) {
      constexpr const char* kRemedy = "name a trainer with --trainer, which may be `reference`";
      if (const std::optional<fs::path> unused = find_config_out_of_reach()) {
        throw UsageError(fmt::format(
            "{} is not used, as it is not in this folder or within its git repository; run from "
            "its folder, or {}",
            unused->string(), kRemedy));
      }
      if (is_under_git_bisect()) {
        throw UsageError(fmt::format("this commit has no rankcheck.toml; {}", kRemedy));
      }
    }
    shared_.caution = fmt::format(
        "Note: {}no --trainer is given, so this tests rankcheck's own reference trainer, and none "
        "of your code.",
        is_bare ? "no rankcheck.toml was found and " : "");
    return Conclusion::passed;
  }

  Conclusion recall_failures(const Invocation& invocation) {
    if (shared_.shard) throw UsageError("--failed and --shard each choose the cases; give one");
    std::set<std::string> given;
    for (const auto& each : invocation.given) given.insert(each.first);
    if (shared_.known_name) given.insert("--known");  // rankcheck.toml may have gained one since.
    const std::string note = options_.failures.emplace(options_.failed).restore(*arguments_, given);
    if (!note.empty() && !shared_.config_note.empty()) shared_.config_note += '\n';
    shared_.config_note += note;
    return Conclusion::passed;
  }

  Arguments* arguments_ = nullptr;
  SharedOptions shared_;
  RunOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<RunCommand>(); }

}  // namespace rankcheck
