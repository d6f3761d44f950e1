#include "harness/launch/runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "harness/job/fallbacks.h"
#include "harness/launch/sequence.h"
#include "harness/launch/supervise.h"
#include "harness/support/has.h"
#include "harness/support/interrupt.h"
#include "harness/support/scratch.h"

namespace rankcheck {
namespace {

constexpr std::chrono::milliseconds kTickPeriod{100};
constexpr Seconds kJudgeLimit{600};
constexpr int kMostJudgeThreads = 8;

}  // namespace

/// One of the --jobs. It takes one case at a time through its launches and to its own judge.
class CaseRunner {
 public:
  explicit CaseRunner(const RunnerOptions& options)
      : options_(options), machines_(options.cluster) {
    if (!machines_) machines_ = std::make_shared<LocalMachine>(options.timeout);
  }

  Machines& machines() { return *machines_; }

  Greeting greet(const TrainerCommand& trainer, Backend backend) {
    start_judge(trainer.python);  // It loads LibTorch while the server does.
    return machines_->open(trainer, backend);
  }

  /// `folder` must not exist yet. The judge may use `cores`. Throws nothing but Interrupted and
  /// MachineLost.
  TaskResult run(const Task& task, const fs::path& folder, int cores) {
    TaskResult result{.judgement = {}, .folder = folder};
    std::optional<Clock::time_point> began;
    try {
      fs::create_directories(folder);
      const std::vector<Feature> declared = greet(task.trainer, task.job.backend).features;
      began = Clock::now();
      Task attempt = task;
      while (true) {
        run_launches(attempt, declared, result.folder,
                     [this](const LaunchSpec& spec) { return launch(spec); });
        result.judgement = judge(result.folder, cores);
        const std::vector<Feature>& lacks = result.judgement.lacks;
        const auto excused =
            std::ranges::find_if(lacks, [&](Feature each) { return !has(declared, each); });
        if (excused == lacks.end()) break;
        attempt.job = without(attempt.job, *excused);
        result.ran_without.push_back(*excused);
        result.judgement = {};
        remove_tree(result.folder);
        result.folder += "-again";
        fs::create_directories(result.folder);
      }
    } catch (const MachineLost&) {
      throw;
    } catch (const std::exception& error) {
      throw_if_interrupted();
      machines_->reset();
      judge_.reset();
      result.judgement.gaps.emplace_back(error.what());
    }
    if (began) result.seconds = Seconds(Clock::now() - *began).count();
    return result;
  }

 private:
  Outcome launch(LaunchSpec spec) {
    // The time for which a disruption holds a rank up is not the trainer's.
    const Seconds timeout =
        options_.timeout + Seconds(spec.disruption ? spec.disruption->delay_s() : 0);
    spec.transport_timeout_s = (timeout + kTransportGrace).count();
    spec.share_gpus = options_.share_gpus;
    return supervise(machines_->start(spec), spec.folder(), spec.job.processes(), timeout,
                     spec.errors_spread);
  }

  Judgement judge(const fs::path& folder, int cores) {
    judge_->send({{"judge", folder.string()}, {"threads", std::min(cores, kMostJudgeThreads)}});
    return judge_->receive(kJudgeLimit).get<Judgement>();
  }

  void start_judge(const NamedPython& python) {
    if (judge_) return;
    const Variables on_one_core = current_environment(
        {{"OMP_NUM_THREADS", "1"}, {"MKL_NUM_THREADS", "1"}, {"CUDA_VISIBLE_DEVICES", ""}});
    judge_ = std::make_unique<Child>(
        "the judge",
        find_torch(python, {TorchPart::library}).program("rankcheck-judge", on_one_core));
  }

  RunnerOptions options_;
  std::shared_ptr<Machines> machines_;
  std::unique_ptr<Child> judge_;
};

namespace {

/// Hands the tasks out to a thread for each CaseRunner, and lets one thread at a time call the
/// listener.
class Schedule {
 public:
  Schedule(const std::vector<Task>& tasks, const RunListener& listener, fs::path scratch)
      : tasks_(tasks), listener_(listener), scratch_(std::move(scratch)) {}

  void run(std::span<const std::unique_ptr<CaseRunner>> runners, int cores) {
    busy_ = runners.size();
    const int cores_each = std::max(cores / std::max(static_cast<int>(busy_), 1), 1);
    std::vector<std::jthread> threads;
    for (const auto& runner : runners) threads.emplace_back([&] { work(*runner, cores_each); });
    std::unique_lock lock(mutex_);
    while (!idle_.wait_for(lock, kTickPeriod, [this] { return busy_ == 0; })) {
      if (listener_.tick) guarded(listener_.tick);
    }
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void work(CaseRunner& runner, int cores) {
    std::unique_lock lock(mutex_);
    while (next_ < tasks_.size() && !error_ && interruption() == 0) {
      const std::size_t index = next_++;
      const fs::path folder = scratch_ / fmt::format("case-{}", index);
      if (listener_.started) guarded([&] { listener_.started(index); });
      lock.unlock();
      try {
        const TaskResult result = runner.run(tasks_[index], folder, cores);
        lock.lock();
        guarded([&] { listener_.finished(index, result); });
        lock.unlock();
        remove_tree(result.folder);
        lock.lock();
      } catch (const std::exception&) {
        if (!lock) lock.lock();
        if (interruption() == 0) guarded([] { throw; });
      }
    }
    --busy_;
    idle_.notify_one();
  }

  /// Keeps the first exception for `run` to rethrow. The caller holds the lock.
  void guarded(const std::function<void()>& call) {
    try {
      if (!error_) call();
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  const std::vector<Task>& tasks_;
  const RunListener& listener_;
  fs::path scratch_;
  std::mutex mutex_;
  std::condition_variable idle_;
  std::size_t next_ = 0;
  std::size_t busy_ = 0;
  std::exception_ptr error_;
};

}  // namespace

Runner::Runner(const RunnerOptions& options) : cores_(options.cores) {
  for (int i = 0; i < (options.cluster ? 1 : options.jobs); ++i) {
    runners_.push_back(std::make_unique<CaseRunner>(options));
  }
}

Runner::~Runner() = default;

void Runner::prepare(const TrainerCommand& trainer, Backend backend) {
  runners_.front()->machines().prepare(trainer, backend);
}

Greeting Runner::greet(const TrainerCommand& trainer, Backend backend) {
  return runners_.front()->greet(trainer, backend);
}

void Runner::run(const std::vector<Task>& tasks, const RunListener& listener) {
  Schedule(tasks, listener, scratch_.path())
      .run(std::span(runners_).first(std::min(runners_.size(), tasks.size())), cores_);
}

}  // namespace rankcheck
