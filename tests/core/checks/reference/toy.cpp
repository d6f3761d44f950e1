#include "tests/core/checks/reference/toy.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace rankcheck {
namespace {

constexpr double kLargestHalf = 65504;

double as_float(double value) { return static_cast<float>(value); }

class SoundTrainer {
 public:
  SoundTrainer(const Job& job, LaunchKind kind) : job_(job), oracle_(job) {
    launch_.kind = kind;
    launch_.job = job;
    for (int rank = 0; rank < job.processes(); ++rank) {
      Trace& trace = launch_.traces.emplace_back();
      trace.devices = {"cpu"};
      trace.watches_files = trace.connected = trace.finished = true;
      launch_.outcome.ends.push_back({.rank = rank, .ending = Ending::returned});
      launch_.log_tails.emplace_back();
    }
  }

  /// A resumed launch trains from the start too, but records nothing until it gets there.
  Launch run() {
    if (!launch_.resumes()) validate(0);
    for (int step = 0; step < job_.total_steps(); ++step) {
      const int done = step + 1 - launch_.steps_before();
      train(step, done);
      if (done <= 0) continue;
      if ((step + 1) % job_.steps_per_epoch() != 0) continue;
      validate(done);
      save(step + 1, done);
    }
    return launch_;
  }

 private:
  [[nodiscard]] Ids window(int step) const {
    Ids order(job_.training_samples());
    std::iota(order.begin(), order.end(), 0);
    std::mt19937_64 generator((job_.seed * 100) + (step / job_.steps_per_epoch()));
    if (job_.data.shuffle) std::ranges::shuffle(order, generator);
    const int first = step % job_.steps_per_epoch() * job_.samples_per_step();
    return {order.begin() + first,
            order.begin() + std::min(first + job_.samples_per_step(), job_.training_samples())};
  }

  [[nodiscard]] std::vector<Forward> share(const Ids& ids, int rank, int steps_done) const {
    std::vector<Forward> calls;
    for (std::size_t at = rank; at < ids.size(); at += job_.processes()) {
      if (calls.empty() || std::ssize(calls.back().ids) == job_.data.batch_size) {
        calls.push_back({.ids = {}, .steps_done = steps_done});
      }
      calls.back().ids.push_back(ids[at]);
    }
    for (Forward& call : calls) call.loss = loss(call.ids);
    return calls;
  }

  [[nodiscard]] double loss(const Ids& ids) const {
    double sum = 0;
    double count = 0;
    for (const auto& [id, own] : oracle_.evaluate({{"w", w_}}, ids, Arithmetic::exact).losses) {
      sum += own;
      count += oracle_.target_count(id);
    }
    return as_float(sum / count);
  }

  void train(int step, int done) {
    const Ids ids = window(step);
    Values gradient =
        oracle_.train({{"w", w_}}, {Share{{ids, 1}}}, Arithmetic::exact).gradient["w"];
    const double clip =
        job_.clip_norm.value_or(1e9) / (std::hypot(gradient[0], gradient[1]) + 1e-6);
    Values next = w_;
    for (std::size_t i = 0; i < 2; ++i) {
      gradient[i] = as_float(gradient[i] * std::min(1.0, clip));
      next[i] = as_float(w_[i] - (job_.optimizer.learning_rate * gradient[i]));
    }
    for (int rank = 0; rank < job_.processes() && done > 0; ++rank) {
      Trace& trace = launch_.traces[rank];
      trace.steps.push_back({.micro_batches = share(ids, rank, done - 1),
                             .parameters = {{"w", floats(w_), floats(gradient), floats(next)},
                                            {"unused", floats({7}), std::nullopt, floats({7})}},
                             .learning_rate = job_.optimizer.learning_rate});
      if (job_.scales_loss()) trace.steps.back().loss_scale = job_.loss_scale.initial;
      trace.collectives.push_back({.operation = "all_reduce",
                                   .group_size = job_.processes(),
                                   .inputs = {floats(gradient)},
                                   .steps_done = done - 1});
      trace.claims.push_back({"loss", scalar(loss(ids)), done});
    }
    w_ = next;
  }

  void validate(int done) {
    Ids ids(job_.validated_samples());
    std::iota(ids.begin(), ids.end(), job_.training_samples());
    for (int rank = 0; rank < job_.processes() && job_.validation; ++rank) {
      Trace& trace = launch_.traces[rank];
      std::ranges::copy(share(ids, rank, done), std::back_inserter(trace.evaluations));
      trace.claims.push_back({"val_loss", scalar(loss(ids)), done});
    }
  }

  void save(int step, int done) {
    if (!job_.checkpoint) return;
    const std::string path = fmt::format("checkpoint-{}.pt", step);
    launch_.files[path] = fmt::format("header{}{}", floats(w_).bytes(), floats({7}).bytes());
    launch_.traces[0].written_files.push_back(path);
    for (Trace& trace : launch_.traces) trace.checkpoints.push_back({path, done});
  }

  Job job_;
  ToyOracle oracle_;
  Launch launch_;
  Values w_ = {0.5, -2};
};

}  // namespace

int ToyOracle::target_count(std::int64_t id) const {
  return job_.model.architecture == Architecture::language ? 1 + static_cast<int>(id * id % 7 % 3)
                                                           : 1;
}

Pass ToyOracle::evaluate(const NamedValues& weights, const Ids& ids, Arithmetic arithmetic) const {
  Pass pass;
  for (const std::int64_t id : ids) {
    const double score = weights.at("w")[0] + (weights.at("w")[1] * std::sin(id));
    pass.scores[id] = arithmetic == Arithmetic::exact ? score : as_float(score);
    pass.losses[id] = target_count(id) * std::pow(pass.scores[id] - std::cos(3 * id), 2) / 2;
  }
  return pass;
}

Pass ToyOracle::train(const NamedValues& weights, const std::vector<Share>& shares,
                      Arithmetic arithmetic) const {
  Pass pass = evaluate(weights, ids_of(shares), arithmetic);
  if (weights.contains(kToyBuffer))
    pass.buffers[kToyBuffer] = {static_cast<double>(pass.losses.size())};
  Values& mean = pass.gradient["w"] = {0, 0};
  for (const Share& share : shares) {
    Values sum = {0, 0};
    for (const WeightedBatch& batch : share) {
      double count = 0;
      for (const std::int64_t id : batch.ids) count += target_count(id);
      for (const std::int64_t id : batch.ids) {
        const double slope =
            batch.weight * target_count(id) / count * (pass.scores[id] - std::cos(3 * id));
        sum = {sum[0] + slope, sum[1] + (slope * std::sin(id))};
      }
    }
    for (std::size_t i = 0; i < 2; ++i) {
      const bool overflows = arithmetic == Arithmetic::rounded && job_.scales_loss() &&
                             std::abs(sum[i]) > kLargestHalf;
      mean[i] += overflows ? HUGE_VAL : sum[i] / static_cast<double>(shares.size());
    }
  }
  return pass;
}

TensorData floats(const Values& values) {
  return TensorData::of(std::vector<float>(values.begin(), values.end()), {std::ssize(values)});
}

TensorData scalar(double value) {
  TensorData tensor = floats({value});
  tensor.shape = {};
  return tensor;
}

Job toy_job() {
  Job job;
  job.ranks = 2;
  job.data.batch_size = 8;
  job.data.shuffle = false;
  job.optimizer.algorithm = Algorithm::sgd;
  job.optimizer.learning_rate = 0.125;
  return job;
}

Launch sound_launch(const Job& job, LaunchKind kind) { return SoundTrainer(job, kind).run(); }

Evidence sound_run(const Job& job) {
  Evidence evidence;
  evidence.inputs.weights = {{"w", floats({0.5, -2})}, {"unused", floats({7})}};
  const std::int64_t samples = job.training_samples() + job.validation_samples();
  const std::int64_t width = job.model.architecture == Architecture::language ? 3 : 1;
  Ids targets(samples * width, kPaddingTarget);
  for (std::int64_t id = 0; id < samples; ++id) {
    std::fill_n(&targets[id * width], ToyOracle(job).target_count(id), id % 3 == 0 ? 1 : 0);
  }
  evidence.inputs.targets = TensorData::of(targets, {samples, width});

  evidence.launches.push_back(SoundTrainer(job, LaunchKind::main).run());
  if (job.checkpoint && job.checkpoint->resume_step) {
    evidence.launches.push_back(SoundTrainer(job, LaunchKind::resumed).run());
  }
  if (job.data.compare_seeds) {
    Job reseeded = job;
    ++reseeded.seed;
    evidence.launches.push_back(SoundTrainer(reseeded, LaunchKind::reseeded).run());
  }
  return evidence;
}

CheckResult run_check(CheckResult (*check)(const Subject&), const Evidence& evidence) {
  const ToyOracle oracle(evidence.job());
  const Launch& launch = evidence.launches.back();
  return check({evidence, launch, oracle, Replay(evidence.inputs, launch, oracle)});
}

}  // namespace rankcheck
