#include "harness/commands/run/execute.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/checks/streams/streams.h"
#include "harness/commands/machine.h"
#include "harness/launch/cluster/agent.h"
#include "harness/launch/cluster/cluster.h"
#include "harness/results/verdict.h"
#include "harness/support/interrupt.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

void fit_to_launcher(SharedOptions& options, const Launcher& launcher) {
  std::set<int>& ranks = options.axes.ranks;
  if (ranks.empty()) ranks = {launcher.size};
  if (*ranks.rbegin() > launcher.size) {
    throw UsageError(fmt::format("--ranks: {} started {}, so the choices are 1 to {}",
                                 launcher.name, count_of(launcher.size, "rank"), launcher.size));
  }
  if (options.jobs.value_or(1) != 1) {
    throw UsageError(fmt::format("--jobs: under {}, one case runs at a time", launcher.name));
  }
  options.jobs = 1;
}

/// Adds what the stand-ins for CUDA have seen in the case's launches.
Judgement with_gpu_reports(const TaskResult& ran) {
  GpuReports reports;
  std::error_code absent;
  for (const fs::path& launch : fs::directory_iterator(ran.folder, absent)) {
    reports.read_more(launch / kGpuReportsFile);
  }
  if (std::optional<std::string> why = find_unsupported(reports)) {
    return {.findings = {}, .judged = {}, .gaps = {*std::move(why)}};
  }
  Judgement judgement = ran.judgement;
  judge_streams(reports, {}, judgement);
  return judgement;
}

}  // namespace

Execution::Execution(Collector& collector, const SharedOptions& options,
                     const std::vector<Case>& cases)
    : collector_(collector),
      options_(options),
      jobs_(options.jobs.value_or(collector.cores())),
      runner_(runner_options()) {
  for (const Case& each : cases) {
    // One trainer's answers tell which backends are absent.
    if (each.trainer.command != cases.front().trainer.command) continue;
    runner_->prepare(each.trainer.command, each.point.backend);
  }
  const auto greet = [&](const TrainerCommand& trainer, Backend backend) {
    collector_.console().show_status(
        fmt::format("Starting the trainer on {}...", name_of(backend)));
    Greeting greeting = runner_->greet(trainer, backend);
    if (greeting.gpus > 0 && finds_exclusive_gpu())
      greeting.facts[kComputeMode] = kExclusiveProcess;
    return greeting;
  };
  plan_ = make_plan(cases, options_, collector_.cores(), greet);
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
  options.cores = collector_.cores();
  // A case that has only a share of a core must not time out for that.
  options.timeout =
      options_.timeout * std::max(1.0, static_cast<double>(jobs_) / collector_.cores());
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
      {.started = [&](std::size_t task) { collector_.started(first_index_ + case_of(task)); },
       .finished = [&](std::size_t task,
                       const TaskResult& ran) { record_verdict(case_of(task), ran); },
       .tick = [&] { collector_.tick(); }});
}

void Execution::record_verdict(std::size_t index, const TaskResult& ran) {
  const Case& one = *plan_.cases[index];
  CaseResult result = plan_.results[index];
  result.seconds = ran.seconds;
  for (const Feature feature : ran.ran_without) result.untested.emplace_back(name_of(feature));
  const Judgement judgement = with_gpu_reports(ran);
  if (one.expected) {
    decide_fault_verdict(result, judgement, *one.expected);
    // `run --fault` would show the findings, but not what the scenario makes of them.
    if (result.verdict == Verdict::fail) result.rerun = reproduce_point(one, options_);
  } else {
    decide_verdict(result, judgement);
  }
  collector_.record(first_index_ + index, std::move(result), ran.folder);
}

Conclusion execute(const std::string& command, const std::vector<Case>& cases,
                   SharedOptions& options) {
  check_repeats(cases, options.repeat);
  return Collector::collect(command, options, "", [&](Collector& collector) {
    std::vector<TrainerCommand> trainers;
    trainers.reserve(cases.size());
    for (const Case& each : cases) trainers.push_back(each.trainer.command);
    require_parts_of(trainers);
    Execution execution(collector, options, cases);
    const Plan& plan = execution.plan();
    collector.console().set_declaration(plan.declaration);
    collector.begin(plan.results, plan.backends, execution.jobs());
    const auto skipped = std::ranges::find(plan.results, Verdict::skip, &CaseResult::verdict);
    if (options.rerun_of && skipped != plan.results.end()) {
      collector.add_shortfall(fmt::format("{} went wrong before, and is skipped now", skipped->id));
    }
    execution.run();
  });
}

int run_across_ranks(SharedOptions& options,
                     const std::function<std::vector<TrainerCommand>()>& trainers,
                     const std::function<Conclusion()>& command) {
  std::shared_ptr<Cluster> cluster;
  std::optional<int> leaders_status;
  const int status = exit_status([&] {
    const std::optional<Launcher> launcher = take_launcher();
    if (!launcher) return command();

    catch_interruptions();
    fit_to_launcher(options, *launcher);
    const std::vector<TrainerCommand> commands = trainers();
    require_parts_of(commands);
    if (launcher->rank != 0) {
      leaders_status =
          serve_leader(join_leader(*launcher, commands.at(0).python, join_limit(options.timeout)),
                       commands, options.timeout);
      return Conclusion::no_verdict;
    }
    options.cluster = cluster = std::make_shared<Cluster>(*launcher, commands, options.timeout);
    return command();
  });
  // Only now: a launcher kills the other ranks as soon as one exits with a failure.
  if (cluster) cluster->dismiss(status);
  return leaders_status.value_or(status);
}

}  // namespace rankcheck
