#include "harness/commands/run/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <deque>

#include "harness/commands/machine.h"
#include "harness/job/job_rules.h"
#include "harness/support/choices.h"
#include "harness/support/has.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// Each process holds a CUDA context of some hundred megabytes, and all cases start at GPU 0.
constexpr int kProcessesPerGpu = 8;

/// One trainer on one backend, and the cases that it is to run.
struct Server {
  TrainerCommand trainer;
  Backend backend;
  Greeting greeting;
  std::vector<std::size_t> cases = {};
};

Server& server_for(const Case& one, std::deque<Server>& servers, const Greet& greet) {
  const Backend backend = one.point.backend;
  for (Server& server : servers) {
    // Starting a second trainer on an absent backend would only bring the same answer.
    const bool answers = server.trainer == one.trainer.command || server.greeting.absent;
    if (server.backend == backend && answers) return server;
  }
  servers.push_back({one.trainer.command, backend, greet(one.trainer.command, backend)});
  return servers.back();
}

std::vector<std::string> find_undeclared(const Case& one, const Greeting& greeting) {
  const Job job = one.scenario->job_at(one.point, 0);
  const std::optional<Disruption>& disruption = one.scenario->disruption_at(one.point);
  std::vector<std::string> lacking;
  if (greeting.absent || find_undefined(job, disruption)) return lacking;
  if (!has(greeting.strategies, job.strategy)) lacking.emplace_back(name_of(job.strategy));
  if (!has(greeting.precisions, job.precision)) lacking.emplace_back(name_of(job.precision));
  for (const Feature feature : needed_features(job, disruption)) {
    if (!has(greeting.features, feature)) lacking.emplace_back(name_of(feature));
  }
  return lacking;
}

/// A GPU in that mode refuses a second process, and so a second case.
bool has_exclusive_gpus(const Greeting& greeting) {
  const auto mode = greeting.facts.find(kComputeMode);
  return mode != greeting.facts.end() && mode->second == kExclusiveProcess;
}

/// One process can use only its own machine's.
std::optional<int> usable_gpus(const Point& point, const Greeting& greeting) {
  const bool spans_machines = greeting.ranks_with_gpus && point.strategy == Strategy::ddp;
  return spans_machines ? greeting.ranks_with_gpus : greeting.gpus;
}

/// A resumed launch may have more than the others.
int most_ranks(const Case& one) {
  return std::max(one.point.ranks, resumed_job(one.scenario->job_at(one.point, 0)).ranks);
}

bool needs_more_gpus(const Case& one, const Greeting& greeting) {
  return most_ranks(one) > usable_gpus(one.point, greeting).value_or(most_ranks(one));
}

std::optional<std::string> find_skip_reason(const Case& one, const Greeting& greeting,
                                            const SharedOptions& options) {
  if (greeting.absent) return greeting.absent;
  const Job job = one.scenario->job_at(one.point, options.seed);
  const std::optional<Disruption>& disruption = one.scenario->disruption_at(one.point);
  if (auto reason = find_undefined(job, disruption)) return reason;
  if (const std::vector<std::string> lacking = find_undeclared(one, greeting); !lacking.empty()) {
    return fmt::format("the trainer does not support {}", fmt::join(lacking, ", "));
  }
  if (options.cluster && most_ranks(one) > *options.axes.ranks.rbegin()) {
    return fmt::format("resumes on {}, which is more than the run has",
                       count_of(most_ranks(one), "rank"));
  }
  if (!needs_more_gpus(one, greeting)) return std::nullopt;
  if (has_exclusive_gpus(greeting) && one.point.strategy == Strategy::ddp) {
    return fmt::format(
        "needs {}, and can have {}, which exclusive-process mode lets no ranks share",
        count_of(most_ranks(one), "GPU"), *usable_gpus(one.point, greeting));
  }
  if (!options.share_gpus) {
    return fmt::format("needs {}, and can have {}; --share-gpus runs it all the same",
                       count_of(most_ranks(one), "GPU"), *usable_gpus(one.point, greeting));
  }
  if (one.expected && std::ranges::any_of(*one.expected, &Expectation::needs_distinct_devices)) {
    return "the fault shows only where each rank has a GPU of its own";
  }
  return std::nullopt;
}

Declaration declaration_of(const Greeting& greeting) {
  if (!greeting.supports.empty()) return {.is_python = true, .lists = greeting.supports};
  const Json all = greeting;
  Declaration declaration;
  for (const char* list : {"strategies", "precisions", "features"}) {
    all.at(list).get_to(declaration.lists[list]);
  }
  return declaration;
}

CaseResult start_result(const Case& one, const Greeting& greeting, const SharedOptions& options) {
  CaseResult result;
  result.id = one.id();
  result.scenario = one.scenario->name;
  if (!one.point.variant.empty()) result.variant = one.point.variant;
  result.trainer = greeting.trainer;
  result.strategy = one.point.strategy;
  result.backend = one.point.backend;
  result.ranks = one.point.ranks;
  result.precision = one.point.precision;
  result.fault = one.fault;
  if (one.expected) result.fault_must = one.expected->empty() ? FaultMust::hide : FaultMust::show;
  result.seed = options.seed;
  result.rerun = run_alone(one, options);

  result.reason = find_skip_reason(one, greeting, options);
  if (result.reason) {
    result.verdict = Verdict::skip;
    result.untested = find_undeclared(one, greeting);
    return result;
  }
  if (const auto kind = greeting.facts.find("device_kind"); kind != greeting.facts.end()) {
    result.device_kind = kind->second;
  }
  result.shared_gpus = needs_more_gpus(one, greeting);
  return result;
}

std::vector<Batch> make_batches(const std::deque<Server>& servers, const Plan& plan,
                                std::optional<int> jobs, int cores) {
  Batch on_host{.jobs = jobs.value_or(cores), .cases = {}};
  Batch on_gpus = on_host;
  for (const Server& server : servers) {
    const std::optional<int> gpus = server.greeting.gpus;
    for (const std::size_t index : server.cases) {
      (gpus ? on_gpus : on_host).cases.push_back(index);
      if (has_exclusive_gpus(server.greeting)) on_gpus.jobs = 1;
      if (!gpus || jobs) continue;
      const int per_gpu = ((plan.cases[index]->point.processes() - 1) / std::max(*gpus, 1)) + 1;
      on_gpus.jobs = std::clamp(kProcessesPerGpu / per_gpu, 1, on_gpus.jobs);
    }
  }
  std::vector<Batch> batches = {on_host, on_gpus};
  std::erase_if(batches, [](const Batch& batch) { return batch.cases.empty(); });
  return batches;
}

}  // namespace

Plan make_plan(const std::vector<Case>& cases, const SharedOptions& options, int cores,
               const Greet& greet) {
  Plan plan;
  std::deque<Server> servers;
  for (const Case& one : cases) {
    Server& server = server_for(one, servers, greet);
    const Greeting& greeting = server.greeting;
    plan.backends.try_emplace(std::string(name_of(server.backend)),
                              BackendFacts{greeting.absent, greeting.gpus, greeting.facts});
    if (!greeting.absent && one.trainer.is_users) plan.declaration = declaration_of(greeting);
    if (greeting.absent && !options.axes.backends.contains(server.backend)) continue;
    if (!greeting.absent && one.fault && !has(greeting.faults, *one.fault)) {
      if (greeting.faults.empty()) refuse_fault_in(greeting.trainer);
      throw UsageError(fmt::format("{} lists a fault that {} cannot put in: {}",
                                   one.scenario->file.string(), server.trainer.argv.back(),
                                   unknown_name("fault", *one.fault, greeting.faults)));
    }

    CaseResult result = start_result(one, greeting, options);
    if (result.verdict != Verdict::skip && !options.deselected.contains(result.id)) {
      server.cases.push_back(plan.cases.size());
    }
    plan.cases.push_back(&one);
    plan.results.push_back(std::move(result));
  }
  plan.batches = make_batches(servers, plan, options.jobs, cores);
  return plan;
}

}  // namespace rankcheck
