#include "harness/cli/execute.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/cli/flow.h"
#include "harness/cli/plan.h"
#include "harness/cli/rerun.h"
#include "harness/launch/runner.h"
#include "harness/results/verdict.h"

namespace rankcheck {
namespace {

/// Plans the scenarios' cases, and has their trainers run them.
class Execution {
 public:
  explicit Execution(Flow& flow) : flow_(flow), options_(flow.options()) {}

  void run(const std::vector<Case>& cases, Skips skips) {
    int jobs = options_.jobs.value_or(flow_.cores());
    std::optional<Runner> runner(runner_options(jobs));
    for (const Case& each : cases) {
      // One trainer's answers tell which backends are absent.
      if (each.trainer.command != cases.front().trainer.command) continue;
      runner->prepare(each.trainer.command, each.point.backend);
    }
    const auto greet = [&](const TrainerCommand& trainer, Backend backend) {
      flow_.show_status(fmt::format("Starting the trainer on {}...", name_of(backend)));
      return runner->greet(trainer, backend);
    };
    plan_ = make_plan(cases, options_, flow_.cores(), greet);
    flow_.begin(plan_.results, plan_.backends,
                plan_.batches.empty() ? jobs : plan_.batches.front().jobs);
    const auto skipped = std::ranges::find(plan_.results, Verdict::skip, &CaseResult::verdict);
    if (skips == Skips::fall_short && skipped != plan_.results.end()) {
      flow_.add_shortfall(fmt::format("{} went wrong before, and is skipped now", skipped->id));
    }
    for (const Batch& batch : plan_.batches) {
      if (std::exchange(jobs, batch.jobs) != batch.jobs) runner.emplace(runner_options(jobs));
      run_batch(*runner, batch);
    }
  }

 private:
  [[nodiscard]] RunnerOptions runner_options(int jobs) const {
    RunnerOptions options;
    options.jobs = jobs;
    options.cores = flow_.cores();
    // A case that has only a share of a core must not time out for that.
    options.timeout = options_.timeout * std::max(1.0, static_cast<double>(jobs) / flow_.cores());
    options.share_gpus = options_.share_gpus;
    options.site = options_.site;
    return options;
  }

  void run_batch(Runner& runner, const Batch& batch) {
    std::vector<Task> tasks;
    for (const std::size_t index : batch.cases) {
      const Case& one = *plan_.cases[index];
      tasks.insert(tasks.end(), options_.repeat,
                   {one.trainer.command, one.scenario->job_at(one.point, options_.seed), one.fault,
                    one.scenario->disruption_at(one.point)});
    }
    const auto case_of = [&](std::size_t task) { return batch.cases[task / options_.repeat]; };
    runner.run(tasks, {.started = [&](std::size_t task) { flow_.started(case_of(task)); },
                       .finished = [&](std::size_t task,
                                       const TaskResult& ran) { judge(case_of(task), ran); },
                       .tick = [&] { flow_.tick(); }});
  }

  void judge(std::size_t index, const TaskResult& ran) {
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
    flow_.record(index, std::move(result), ran.folder);
  }

  Flow& flow_;
  const SharedOptions& options_;
  Plan plan_;
};

}  // namespace

Conclusion execute(const std::string& command, const std::vector<Case>& cases,
                   const SharedOptions& options, Skips skips) {
  check_repeats(cases, options.repeat);
  return run_flow(command, options, "", [&](Flow& flow) { Execution(flow).run(cases, skips); });
}

}  // namespace rankcheck
