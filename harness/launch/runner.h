// Runs cases: launches their ranks, watches them, and has the judge check their traces.
#pragma once

#include <rankcheck/job.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/findings/finding.h"
#include "harness/job/inputs.h"
#include "harness/launch/machines.h"
#include "harness/support/files.h"

namespace rankcheck {

struct RunnerOptions {
  int jobs = 1;                               ///< Cases that run at once.
  int cores = 1;                              ///< Those that the jobs leave idle help the judges.
  std::chrono::duration<double> timeout{60};  ///< For each launch of a case.
  bool share_gpus = false;
  /// Where the ranks run, one case at a time. If it is null, each job has a LocalMachine.
  std::shared_ptr<Machines> cluster;
};

struct Task {
  TrainerCommand trainer;
  Job job;
  std::optional<std::string> fault;
  std::optional<Disruption> disruption = {};
  /// The models take their sizes from their weights, so a benchmark can bring wider ones.
  Inputs (*make_inputs)(const Job&) = generate_inputs;
};

struct TaskResult {
  /// Holds a gap, and no finding, if the harness itself failed.
  Judgement judgement;
  double seconds = 0;
  /// The ranks' logs and traces. It is removed when the callback returns.
  fs::path folder;
  /// Features that the trainer does not declare and lacks, so that its job was changed.
  std::vector<Feature> ran_without = {};
};

/// The callbacks of `Runner::run`, which take a task's index. No two of them run at once.
struct RunListener {
  std::function<void(std::size_t)> started;
  std::function<void(std::size_t, const TaskResult&)> finished;
  std::function<void()> tick;  ///< About ten times a second.
};

class CaseRunner;

class Runner {
 public:
  explicit Runner(const RunnerOptions& options);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  /// Begins what `greet` would wait for.
  void prepare(const TrainerCommand& trainer, Backend backend);

  /// Starts the trainer's server for this backend, and asks what it can do. Throws HarnessError,
  /// with the end of the server's output, if it does not come up.
  Greeting greet(const TrainerCommand& trainer, Backend backend);

  /// Starts the tasks in order. Returns when all have finished or soon after `interruption()`
  /// turns non-zero; an interrupted task never finishes. An exception from a callback, or
  /// MachineLost, ends the run and is rethrown.
  void run(const std::vector<Task>& tasks, const RunListener& listener);

 private:
  int cores_;
  TemporaryFolder scratch_;
  std::vector<std::unique_ptr<CaseRunner>> runners_;
};

}  // namespace rankcheck
