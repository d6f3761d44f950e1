// The kinds of finding that `run` has.
#include <cmath>
#include <csignal>

#include "harness/checks/reference/shards.h"
#include "harness/trace/excess.h"
#include "tests/core/checks/reference/toy.h"
#include "tests/core/findings/examples.h"

namespace rankcheck {
namespace {

Example of_run(const Evidence& sound, const std::function<void(Evidence&)>& change) {
  return [=](bool is_changed) {
    Evidence run = sound;
    if (is_changed) change(run);
    Launch& launch = run.launches[0];
    launch.shard_defect = assemble_shards(launch.traces, launch.job.shard_group_size());
    return judge(run, ToyOracle(run.job())).findings;
  };
}

Example of_run(const std::function<void(Evidence&)>& change) { return of_run(sound_run(), change); }

Evidence sound_run_with(void (*edit)(Job&)) {
  Job job = toy_job();
  edit(job);
  return sound_run(job);
}

Job& job_of(Evidence& run) { return run.launches[0].job; }
Trace& trace_of(Evidence& run, int rank) { return run.launches[0].traces.at(rank); }

/// Rank 1's last step, in the last launch.
Step& last_step(Evidence& run) { return run.launches.back().traces.at(1).steps.back(); }
ParameterStep& last_weight(Evidence& run) { return last_step(run).parameters.at(0); }
/// Rank 1's first step, in the last launch.
Step& first_step(Evidence& run) { return run.launches.back().traces.at(1).steps.front(); }
TensorData& first_claim(Evidence& run) { return trace_of(run, 1).claims.at(0).value; }

void end(Evidence& run, const RankEnd& how) {
  run.launches.back().outcome.ends.at(how.rank) = how;
  run.launches.back().traces.at(how.rank).finished = false;
}

void skip_last_step(Evidence& run, int rank) {
  Step& step = step_of(run, rank, 3);
  step.skipped = true;
  step.parameters[0].after = step.parameters[0].before;
}

/// Gives rank 1's first step the gradient of these ranks' batches, with an equal weight for each.
void average_batches(Evidence& run, const std::vector<int>& ranks) {
  Share share;
  for (const int rank : ranks) {
    share.push_back({step_of(run, rank, 0).ids(), 1.0 / static_cast<double>(ranks.size())});
  }
  ParameterStep& w = first_step(run).parameters[0];
  const NamedValues weights = {{"w", w.before.values()}};
  w.gradient =
      floats(ToyOracle(run.job()).train(weights, {share}, Arithmetic::exact).gradient["w"]);
}

void double_values(TensorData& tensor) {
  Values values = tensor.values();
  for (double& value : values) value *= 2;
  tensor.storage = floats(values).storage;
}

Examples ending_examples() {
  Evidence killed = sound_run();
  Launch& launch = killed.launches.emplace_back(sound_launch(toy_job(), LaunchKind::disrupted));
  launch.disruption = Disruption{.kind = DisruptionKind::kill, .step = 2};
  for (Trace& trace : launch.traces) trace.steps.resize(2);
  launch.traces[1].disruption = "was killed";
  end(killed, {1, Ending::signalled, SIGKILL});
  end(killed, {0, Ending::exited, 1});
  return {
      {"completion/crash",
       of_run([](Evidence& run) { end(run, {1, Ending::signalled, SIGSEGV}); })},
      {"completion/early-exit", of_run([](Evidence& run) { end(run, {1, Ending::exited, 0}); })},
      {"completion/runaway",
       of_run([](Evidence& run) { end(run, runaway_end(1, Excess::writing)); })},
      {"completion/timeout", of_run([](Evidence& run) {
         end(run, {1, Ending::stopped});
         run.launches[0].outcome.timed_out_after_s = 5;
       })},
      {"completion/false-success",
       of_run(killed, [](Evidence& run) { end(run, {0, Ending::exited, 0}); })},
  };
}

Examples loss_and_gradient_examples() {
  const Evidence uneven =
      sound_run_with([](Job& job) { job.model.architecture = Architecture::language; });
  return {
      {"loss/not-scalar", of_run([](Evidence& run) { first_claim(run) = floats({1, 2}); })},
      {"loss/non-finite", of_run([](Evidence& run) { first_claim(run) = scalar(NAN); })},
      {"loss/scaled", of_run([](Evidence& run) { double_values(first_claim(run)); })},
      {"loss/wrong", of_run([](Evidence& run) { first_claim(run) = scalar(0.123); })},
      {"loss/forward", of_run([](Evidence& run) { last_step(run).micro_batches[0].loss += 1; })},
      {"gradient/scaled", of_run([](Evidence& run) { double_values(*last_weight(run).gradient); })},
      {"gradient/unsynchronized", of_run([](Evidence& run) { average_batches(run, {1}); })},
      {"gradient/mean-of-means",
       of_run(uneven, [](Evidence& run) { average_batches(run, {0, 1}); })},
      {"gradient/missing", of_run([](Evidence& run) { last_weight(run).gradient.reset(); })},
      {"gradient/unexpected",
       of_run([](Evidence& run) { last_step(run).parameters[1].gradient = floats({0}); })},
      {"gradient/non-finite",
       of_run([](Evidence& run) { last_weight(run).gradient = floats({1, NAN}); })},
      {"gradient/wrong", of_run([](Evidence& run) { last_weight(run).gradient = floats({3, 5}); })},
  };
}

Examples update_and_replica_examples() {
  const Evidence scaled = sound_run_with([](Job& job) {
    job.precision = Precision::fp16;
    job.loss_scale.initial = 1024;
  });
  Evidence normalized = sound_run();
  normalized.inputs.weights.emplace_back(kToyBuffer, floats({16}));
  for (Trace& trace : normalized.launches[0].traces) {
    for (Step& step : trace.steps) {
      step.buffers = {{kToyBuffer, floats({16}), std::nullopt, floats({16})}};
    }
  }
  const Example other_weights =
      of_run([](Evidence& run) { double_values(last_weight(run).after); });
  const Example other_rate = of_run([](Evidence& run) { last_step(run).learning_rate *= 2; });
  const Example other_scale = of_run(scaled, [](Evidence& run) { last_step(run).loss_scale = 2; });
  return {
      {"update/wrong", other_weights},
      {"update/learning-rate", other_rate},
      {"update/loss-scale", other_scale},
      {"update/changed-between-steps",
       of_run([](Evidence& run) { double_values(last_weight(run).before); })},
      {"update/buffers",
       of_run(normalized, [](Evidence& run) { last_step(run).buffers[0].after = floats({8}); })},
      {"update/partial-skip", of_run(scaled, [](Evidence& run) { skip_last_step(run, 1); })},
      {"update/needless-skip", of_run(scaled,
                                      [](Evidence& run) {
                                        for (const int rank : {0, 1}) skip_last_step(run, rank);
                                      })},
      {"replicas/weights", other_weights},
      {"replicas/optimizer-state",
       of_run([](Evidence& run) { last_weight(run).state_after["exp_avg"] = floats({1, 1}); })},
      {"replicas/learning-rate", other_rate},
      {"replicas/loss-scale", other_scale},
  };
}

/// Each rank claims to hold the first of two shards.
void overlap_shards(Evidence& run) {
  for (const int rank : {0, 1}) {
    ParameterStep& w = step_of(run, rank, 0).parameters[0];
    w.before.shard = w.gradient->shard = w.after.shard = ShardPlace{{4}, {0}, {0, 1}};
  }
}

Examples placement_examples() {
  return {
      {"placement/wrong-device",
       of_run([](Evidence& run) { trace_of(run, 1).devices = {"cuda:1"}; })},
      {"placement/wrong-dtype",
       of_run([](Evidence& run) { job_of(run).precision = Precision::bf16; })},
      {"placement/idle-device",
       of_run([](Evidence& run) { trace_of(run, 0).devices = {"cpu", "cuda:1"}; })},
      {"placement/shards", of_run(overlap_shards)},
      {"placement/not-sharded", of_run([](Evidence& run) { job_of(run).sharding.emplace(); })},
  };
}

Examples metric_examples() {
  Evidence sound = sound_run_with([](Job& job) {
    job.model.architecture = Architecture::language;
    job.validation = ValidationSpec{.samples_per_rank = 4};
  });
  const double first = trace_of(sound, 0).evaluations[0].loss;
  const double second = trace_of(sound, 1).evaluations[0].loss;
  const auto claiming = [&](double value) {
    return of_run(sound, [=](Evidence& run) { first_claim(run) = scalar(value); });
  };
  return {
      {"metrics/summed", claiming(first + second)},
      {"metrics/one-shard", claiming(first)},
      {"metrics/mean-of-shards", claiming((first + second) / 2)},
      {"metrics/wrong", claiming(-1)},
      {"metrics/missing", of_run([](Evidence& run) { job_of(run).validation.emplace(); })},
  };
}

/// Every sample is stored as two zeros, and each rank's batch in each step has noise of its own.
Evidence augmented(Evidence run) {
  run.inputs.features = floats(Values(64));
  run.inputs.features.shape = {32, 2};
  for (Launch& launch : run.launches) {
    launch.job.data.augment = true;
    for (const int rank : {0, 1}) {
      double step = launch.steps_before();
      for (Step& each : launch.traces[rank].steps) {
        each.micro_batches[0].inputs = floats({1.0 + rank, step++});
      }
    }
  }
  return run;
}

void repeat_first_epoch(Evidence& run) {
  for (Trace& trace : run.launches[0].traces) std::copy_n(trace.steps.begin(), 2, &trace.steps[2]);
}

Examples data_examples() {
  const Evidence shuffled = sound_run_with([](Job& job) { job.data.shuffle = true; });
  const Evidence reseeded =
      sound_run_with([](Job& job) { job.data.shuffle = job.data.compare_seeds = true; });
  const auto with_last_sample = [](std::int64_t id) {
    return of_run([=](Evidence& run) { last_step(run).micro_batches[0].ids.back() = id; });
  };
  const auto with_last_inputs = [](const Values& inputs) {
    return of_run(augmented(sound_run()),
                  [=](Evidence& run) { last_step(run).micro_batches[0].inputs = floats(inputs); });
  };
  return {
      {"data/step-count", of_run([](Evidence& run) { trace_of(run, 1).steps.pop_back(); })},
      {"data/batch-size", of_run([](Evidence& run) {
         job_of(run).data.batch_size = 4;
         job_of(run).accumulation = 2;
       })},
      {"data/duplicated", with_last_sample(0)},
      {"data/missed", with_last_sample(0)},
      {"data/not-shared", of_run([](Evidence& run) { job_of(run).parallel = {.context = 2}; })},
      {"data/unknown-sample", with_last_sample(99)},
      {"data/reordered", of_run(shuffled, [](Evidence& run) { job_of(run).data.shuffle = false; })},
      {"data/not-shuffled", of_run([](Evidence& run) { job_of(run).data.shuffle = true; })},
      {"data/same-order", of_run(shuffled, repeat_first_epoch)},
      {"data/seed-ignored",
       of_run(reseeded, [](Evidence& run) { run.launches[1].traces = run.launches[0].traces; })},
      {"data/not-augmented", with_last_inputs({0, 0})},
      {"data/same-noise", with_last_inputs({1, 0})},
  };
}

Examples checkpoint_examples() {
  const auto saving = [](const std::function<void(Launch&)>& change) {
    return of_run(sound_run_with([](Job& job) { job.checkpoint.emplace(); }),
                  [=](Evidence& run) { change(run.launches[0]); });
  };
  constexpr const char* kLast = "checkpoint-4.pt";
  return {
      {"checkpoint/missing", saving([](Launch& launch) { launch.files.erase(kLast); })},
      {"checkpoint/names-differ",
       saving([](Launch& launch) { launch.traces[1].checkpoints[0].path = "other.pt"; })},
      {"checkpoint/misnamed",
       saving([](Launch& launch) { launch.job.checkpoint->name = "{step}"; })},
      {"checkpoint/several-writers",
       saving([](Launch& launch) { launch.traces[1].written_files = {kLast}; })},
      {"checkpoint/torn", saving([](Launch& launch) { launch.files[kLast].insert(0, "PK\3\4"); })},
      {"checkpoint/stale",
       saving([](Launch& launch) { launch.files[kLast] = launch.files["checkpoint-2.pt"]; })},
  };
}

Examples resume_examples() {
  const Evidence sound =
      augmented(sound_run_with([](Job& job) { job.checkpoint.emplace().resume_step = 2; }));
  const auto resuming = [&](void (*change)(Evidence&)) { return of_run(sound, change); };
  return {
      {"resume/weights",
       resuming([](Evidence& run) { double_values(first_step(run).parameters[0].before); })},
      {"resume/optimizer-state", resuming([](Evidence& run) {
         step_of(run, 1, 1).parameters[0].state_after["exp_avg"] = floats({1, 2});
       })},
      {"resume/learning-rate", resuming([](Evidence& run) { last_step(run).learning_rate = 1; })},
      {"resume/loss-scale", resuming([](Evidence& run) { last_step(run).loss_scale = 2; })},
      {"resume/order", resuming([](Evidence& run) { last_step(run).micro_batches[0].ids[0] = 0; })},
      {"resume/random-state",
       resuming([](Evidence& run) { last_step(run).micro_batches[0].inputs = floats({9, 9}); })},
      {"resume/step-count",
       resuming([](Evidence& run) { run.launches[1].traces[1].steps.pop_back(); })},
  };
}

}  // namespace

Examples run_examples() {
  return joined({ending_examples(), loss_and_gradient_examples(), update_and_replica_examples(),
                 placement_examples(), metric_examples(), data_examples(), checkpoint_examples(),
                 resume_examples()});
}

}  // namespace rankcheck
