#include <algorithm>

#include "harness/catalog/catalog.h"
#include "harness/cli/across_ranks.h"
#include "harness/cli/cases.h"
#include "harness/cli/commands.h"
#include "harness/cli/execute.h"
#include "harness/cli/refusal.h"
#include "harness/cli/shards.h"
#include "harness/cli/shortfalls.h"
#include "harness/support/layout.h"

namespace rankcheck {
namespace {

Conclusion reproduce_cases(SharedOptions shared) {
  const std::vector<Scenario> scenarios = select_scenarios(shared.scenarios, catalog_folder());
  const TrainerChoice sound = choose_trainer(kReferenceTrainer, /*with_faults=*/false);
  const TrainerChoice faulty = choose_trainer(kReferenceTrainer, /*with_faults=*/true);

  std::vector<Case> cases;
  for (const Case& control : cross(scenarios, shared.axes, sound)) {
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
    withdraw_verdict_in(shared.out, kNothing);
    throw HarnessError(kNothing);
  }
  shared.named_scenarios = name_scenarios(shared.scenarios, scenarios);
  shared.needs_faults = true;
  if (shared.shard) shared.deselected = other_shards(cases, *shared.shard);
  return execute("reproduce", cases, shared, Skips::allowed);
}

class ReproduceCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.summary = "Prove that each fault is caught, and that the sound trainer passes";
    declare_scenario_options(arguments, options_);
    declare_jobs_option(arguments, options_);
    declare_flow_options(arguments, options_);
    arguments.footer = describe_exit_statuses(
        "each fault did as its scenario says, and the sound trainer passed", "a case did not");
  }

  int run(const Invocation&) override {
    const auto trainers = [] {
      return std::vector{choose_trainer(kReferenceTrainer, /*with_faults=*/false).command,
                         choose_trainer(kReferenceTrainer, /*with_faults=*/true).command};
    };
    return run_across_ranks(options_, trainers, reproduce_cases);
  }

 private:
  SharedOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_reproduce_command() { return std::make_unique<ReproduceCommand>(); }

}  // namespace rankcheck
