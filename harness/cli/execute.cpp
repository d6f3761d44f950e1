#include "harness/cli/execute.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/cli/machine.h"
#include "harness/cli/rerun.h"
#include "harness/results/verdict.h"

namespace rankcheck {

Execution::Execution(Flow& flow, const SharedOptions& options, const std::vector<Case>& cases)
    : flow_(flow),
      options_(options),
      jobs_(options.jobs.value_or(flow.cores())),
      runner_(runner_options()) {
  for (const Case& each : cases) {
    // One trainer's answers tell which backends are absent.
    if (each.trainer.command != cases.front().trainer.command) continue;
    runner_->prepare(each.trainer.command, each.point.backend);
  }
  const auto greet = [&](const TrainerCommand& trainer, Backend backend) {
    flow_.show_status(fmt::format("Starting the trainer on {}...", name_of(backend)));
    Greeting greeting = runner_->greet(trainer, backend);
    if (greeting.gpus > 0 && finds_exclusive_gpu())
      greeting.facts[kComputeMode] = kExclusiveProcess;
    return greeting;
  };
  plan_ = make_plan(cases, options_, flow_.cores(), greet);
}

void Execution::run(std::size_t first_index) {
  first_index_ = first_index;
  for (const Batch& batch : plan_.batches) {
    if (std::exchange(jobs_, batch.jobs) != batch.jobs) runner_.emplace(runner_options());
    run_batch(batch);
  }
}

RunnerOptions Execution::runner_options() const {
  RunnerOptions options;
  options.jobs = jobs_;
  options.cores = flow_.cores();
  // A case that has only a share of a core must not time out for that.
  options.timeout = options_.timeout * std::max(1.0, static_cast<double>(jobs_) / flow_.cores());
  options.share_gpus = options_.share_gpus;
  options.cluster = options_.cluster;
  return options;
}

void Execution::run_batch(const Batch& batch) {
  std::vector<Task> tasks;
  for (const std::size_t index : batch.cases) {
    const Case& one = *plan_.cases[index];
    tasks.insert(tasks.end(), options_.repeat,
                 {one.trainer.command, one.scenario->job_at(one.point, options_.seed), one.fault,
                  one.scenario->disruption_at(one.point)});
  }
  const auto case_of = [&](std::size_t task) { return batch.cases[task / options_.repeat]; };
  runner_->run(
      tasks,
      {.started = [&](std::size_t task) { flow_.started(first_index_ + case_of(task)); },
       .finished = [&](std::size_t task, const TaskResult& ran) { judge(case_of(task), ran); },
       .tick = [&] { flow_.tick(); }});
}

void Execution::judge(std::size_t index, const TaskResult& ran) {
  const Case& one = *plan_.cases[index];
  CaseResult result = plan_.results[index];
  result.seconds = ran.seconds;
  if (one.expected) {
    decide_fault_verdict(result, ran.judgement, *one.expected);
    // `run --fault` would show the findings, but not what the scenario makes of them.
    if (result.verdict == Verdict::fail) result.rerun = reproduce_point(one, options_);
  } else {
    decide_verdict(result, ran.judgement);
  }
  flow_.record(first_index_ + index, std::move(result), ran.folder);
}

Conclusion execute(const std::string& command, const std::vector<Case>& cases,
                   const SharedOptions& options, Skips skips) {
  check_repeats(cases, options.repeat);
  return run_flow(command, options, "", [&](Flow& flow) {
    Execution execution(flow, flow.options(), cases);
    const Plan& plan = execution.plan();
    flow.begin(plan.results, plan.backends, execution.jobs());
    const auto skipped = std::ranges::find(plan.results, Verdict::skip, &CaseResult::verdict);
    if (skips == Skips::fall_short && skipped != plan.results.end()) {
      flow.add_shortfall(fmt::format("{} went wrong before, and is skipped now", skipped->id));
    }
    execution.run();
  });
}

}  // namespace rankcheck
