// What one case costs, with the probe and all checks on, and what the same training costs in a bare
// fork. case_cost.py runs this beside the Python peers, and scaling.py at larger sizes.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>
#include <sys/wait.h>
#include <torch/optim/adamw.h>
#include <unistd.h>

#include <cmath>
#include <random>
#include <thread>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "harness/backends/gloo.h"
#include "harness/catalog/scenario_file.h"
#include "harness/launch/runner.h"
#include "harness/rank/warm_up.h"
#include "harness/rank/workload/models.h"
#include "harness/rank/workload/samples.h"
#include "harness/support/scratch.h"

namespace rankcheck {
namespace {

/// `times` as long as the scenario has it.
Job make_job(std::int64_t ranks, std::int64_t times = 1) {
  Job job =
      read_scenario(TWENTY_STEPS).job_at({.variant = {}, .ranks = static_cast<int>(ranks)}, 0);
  job.data.samples_per_rank *= static_cast<int>(times);
  return job;
}

/// The MLP, with `kUnits` units in each of its hidden layers.
template <std::int64_t kUnits>
Inputs widened_inputs(const Job& job) {
  Inputs inputs = generate_inputs(job);
  const std::int64_t usual = inputs.weights.front().second.shape.front();
  std::mt19937_64 generator(job.seed);
  std::normal_distribution<float> draw(0, 1 / std::sqrt(static_cast<float>(kUnits)));
  for (auto& [name, weight] : inputs.weights) {
    std::ranges::replace(weight.shape, usual, kUnits);
    std::vector<float> values(weight.element_count());
    for (float& value : values) value = draw(generator);
    weight = TensorData::of(values, weight.shape);
  }
  return inputs;
}

/// From the order to the verdict, one case at a time. The first case, which waits for the server
/// and the judge to load, is not timed.
void time_case(benchmark::State& state, const Task& task) {
  RunnerOptions options;
  options.cores = static_cast<int>(std::thread::hardware_concurrency());
  Runner runner(options);
  const auto require_pass = [&](std::size_t, const TaskResult& result) {
    const Judgement& judgement = result.judgement;
    const char* problem = judgement.gaps.empty() ? nullptr : judgement.gaps.front().c_str();
    if (!judgement.findings.empty()) problem = judgement.findings.front().message.c_str();
    if (problem != nullptr) state.SkipWithError(problem);
  };
  const RunListener listener{.started = {}, .finished = require_pass, .tick = {}};
  runner.run({{task.trainer, make_job(task.job.ranks), {}}}, listener);
  while (state.KeepRunning()) runner.run({task}, listener);
}

Task reference_task(const Job& job) {
  return {
      {TrainerCommand::Kind::own_program, {"rankcheck-reference"}, TorchPart::reference}, job, {}};
}

void checked(benchmark::State& state) {
  time_case(state, reference_task(make_job(state.range(0))));
}

void longer(benchmark::State& state) {
  time_case(state, reference_task(make_job(2, state.range(0) / make_job(2).total_steps())));
}

template <std::int64_t kUnits>
void wider(benchmark::State& state) {
  Task task = reference_task(make_job(2));
  task.make_inputs = widened_inputs<kUnits>;
  time_case(state, task);
}

/// The least that trains the same model: one all-reduce a step, and nothing recorded.
void train_bare(const Job& job, const Inputs& inputs, int rank, const Descriptor& listener) {
  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(port_of(listener));
  options.waitWorkers = false;
  options.isServer = rank == 0;
  if (options.isServer) options.masterListenFd = ::dup(listener.get());
  const auto store = c10::make_intrusive<c10d::TCPStore>(kLoopback, options);
  const auto gloo = connect_gloo_backend({store, rank, job.ranks, kLoopback, options.timeout});

  NamedTensors weights;
  for (const auto& [name, weight] : inputs.weights) {
    weights.insert(name, to_tensor(weight).requires_grad_());
  }
  torch::optim::AdamW optimizer(weights.values(), job.optimizer.learning_rate);
  for (int step = 0; step < job.total_steps(); ++step) {
    const std::int64_t size = job.data.batch_size;
    const Samples batch = samples_of(inputs, ((step * job.ranks) + rank) * size, size);
    const at::Tensor logits = compute_logits(job.model, batch.inputs, weights, {});
    optimizer.zero_grad();
    (target_losses(job.model, logits, batch.targets).mean() / job.ranks).backward();

    std::vector<at::Tensor> gradients;
    for (const auto& weight : weights) gradients.push_back(weight->grad());
    std::vector<at::Tensor> bucket{at::flatten_dense_tensors(gradients)};
    gloo->allreduce(bucket)->wait();
    at::_foreach_copy_(gradients, at::unflatten_dense_tensors(bucket.front(), gradients));
    optimizer.step();
  }
  gloo->barrier()->wait();
  ::_exit(0);
}

void bare_fork(benchmark::State& state) {
  const Job job = make_job(state.range(0));
  const Inputs inputs = generate_inputs(job);
  at::set_num_threads(1);
  warm_up_kernels();
  scratch_root();  // Its cleaner removes what OpenMP leaves of each rank.
  while (state.KeepRunning()) {
    const Descriptor listener = listen_on(kLoopback);
    std::vector<pid_t> ranks;
    for (int rank = 0; rank < job.ranks; ++rank) {
      if (ranks.emplace_back(::fork()) == 0) train_bare(job, inputs, rank, listener);
    }
    for (const pid_t rank : ranks) {
      int status = 0;
      if (::waitpid(rank, &status, 0) != rank || status != 0) state.SkipWithError("a rank failed");
    }
  }
}

// NOLINTBEGIN(bugprone-throwing-static-initialization): it is how Google Benchmark registers.
BENCHMARK(checked)->ArgName("ranks")->Arg(2)->Arg(4)->Iterations(20)->UseRealTime();
BENCHMARK(bare_fork)->ArgName("ranks")->Arg(2)->Arg(4)->Iterations(20)->UseRealTime();
BENCHMARK(longer)->ArgName("steps")->Arg(200)->Arg(2000)->Iterations(1)->UseRealTime();
BENCHMARK(wider<112>)->Iterations(5)->UseRealTime();
BENCHMARK(wider<368>)->Iterations(2)->UseRealTime();
// NOLINTEND(bugprone-throwing-static-initialization)

}  // namespace
}  // namespace rankcheck

BENCHMARK_MAIN();
