#include "harness/commands/run/run.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <set>

#include "harness/catalog/catalog.h"
#include "harness/commands/known_options.h"
#include "harness/commands/run/execute.h"
#include "harness/commands/shortfalls.h"
#include "harness/support/choices.h"
#include "harness/support/layout.h"
#include "harness/support/user_files.h"

namespace rankcheck {
namespace {

TrainerChoice trainer_of(const RunOptions& options) {
  return choose_trainer(options.trainer.value_or(kReferenceTrainer), options.fault.has_value(),
                        options.python);
}

/// A gate that has lost its rankcheck.toml would otherwise pass, with none of the user's code.
Conclusion tell_of_default_trainer(RunOptions& options) {
  const bool is_bare = !options.no_config && !options.failures && !find_config();
  if (is_bare && options.scenarios.empty()) {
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
  options.caution = fmt::format(
      "Note: {}no --trainer is given, so this tests rankcheck's own reference trainer, and none "
      "of your code.",
      is_bare ? "no rankcheck.toml was found and " : "");
  return Conclusion::passed;
}

void keep_those_with_fault(std::vector<Scenario>& scenarios, const std::string& name) {
  std::set<std::string_view> listed;
  for (const Scenario& scenario : scenarios) {
    for (const FaultSpec& fault : scenario.faults) listed.insert(fault.name);
  }
  if (!listed.contains(name)) throw UsageError("--fault: " + unknown_name("fault", name, listed));
  std::erase_if(scenarios, [&](const Scenario& each) { return each.find_fault(name) == nullptr; });
}

/// Starts no trainer, so the list is quick, and the same on every machine.
Conclusion list_cases(const std::vector<Case>& cases, const SharedOptions& options) {
  for (const Case& each : cases) {
    if (options.deselected.contains(each.id())) continue;
    const std::string command = run_alone(each, options);
    if (command.find_first_of("\t\n") != std::string::npos) {
      throw UsageError("--list: a path has a tab or a line break in it: " + command);
    }
    std::cout << each.id() << '\t' << command << '\n';
  }
  return Conclusion::passed;
}

Conclusion run_cases(RunOptions& options) {
  std::vector<Scenario> scenarios = select_scenarios(options.scenarios, catalog_folder());
  // Under --failed, they only narrow the cases.
  if (!options.failures) options.named_scenarios = name_scenarios(options.scenarios, scenarios);
  if (options.fault) keep_those_with_fault(scenarios, *options.fault);
  read_known_option(options, scenarios);

  const TrainerChoice trainer = trainer_of(options);
  std::vector<Case> cases = options.failures
                                ? options.failures->cases(scenarios, options.axes, trainer)
                                : cross(scenarios, options.axes, trainer);
  for (Case& each : cases) each.fault = options.fault;
  if (options.shard) options.deselected = other_shards(cases, *options.shard);
  if (options.failures) {
    options.rerun_of = options.failures->earlier_run(options.out);
    options.deselected = options.failures->others(cases, options.baselines);
    // As if these were asked for by name, so that no absent backend is left out in silence.
    options.axes = {};
    for (const Case& each : cases) {
      options.axes.backends.insert(each.point.backend);
      options.axes.ranks.insert(each.point.ranks);
    }
  }
  if (options.list) return list_cases(cases, options);
  return execute("run", cases, options);
}

Conclusion reproduce_cases(SharedOptions& options) {
  const std::vector<Scenario> scenarios = select_scenarios(options.scenarios, catalog_folder());
  const TrainerChoice sound = choose_trainer(kReferenceTrainer, /*with_faults=*/false);
  const TrainerChoice faulty = choose_trainer(kReferenceTrainer, /*with_faults=*/true);

  std::vector<Case> cases;
  for (const Case& control : cross(scenarios, options.axes, sound)) {
    add_case(cases, control);
    for (const FaultSpec& fault : control.scenario->faults) {
      if (auto expected = fault.expected_at(control.point)) {
        add_case(cases, {control.scenario, control.point, faulty, fault.name, std::move(expected)});
      }
    }
  }
  const auto has_faults = [](const Scenario& scenario) { return !scenario.faults.empty(); };
  const auto is_faulty = [](const Case& one) { return one.fault.has_value(); };
  if (std::ranges::any_of(scenarios, has_faults) && std::ranges::none_of(cases, is_faulty)) {
    constexpr const char* kNothing =
        "there is nothing to reproduce: no fault is said to show or to hide at these points; "
        "`rankcheck explain` says where each does";
    withdraw_verdict_in(options.out, kNothing);
    throw HarnessError(kNothing);
  }
  options.named_scenarios = name_scenarios(options.scenarios, scenarios);
  options.needs_faults = true;
  if (options.shard) options.deselected = other_shards(cases, *options.shard);
  return execute("reproduce", cases, options);
}

}  // namespace

int run_scenarios(RunOptions options) {
  const auto command = [&] { return run_cases(options); };
  if (options.list) return exit_status(command);
  if (!options.trainer && !options.fault) {
    const int status = exit_status([&] { return tell_of_default_trainer(options); });
    if (status != 0) return status;
  }
  const auto trainers = [&] { return std::vector{trainer_of(options).command}; };
  return run_across_ranks(options, trainers, command);
}

int reproduce_faults(SharedOptions options) {
  const auto trainers = [] {
    return std::vector{choose_trainer(kReferenceTrainer, /*with_faults=*/false).command,
                       choose_trainer(kReferenceTrainer, /*with_faults=*/true).command};
  };
  return run_across_ranks(options, trainers, [&] { return reproduce_cases(options); });
}

}  // namespace rankcheck
