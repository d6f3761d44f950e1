#include "harness/launch/runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "harness/launch/worker.h"
#include "harness/support/interrupt.h"
#include "harness/support/scratch.h"
#include "harness/support/torch_build.h"

namespace rankcheck {
namespace {

constexpr std::chrono::milliseconds kTickPeriod{100};

/// Hands the tasks out to the workers' threads, and lets one thread at a time call the listener.
class Schedule {
 public:
  Schedule(const std::vector<Task>& tasks, const RunListener& listener, fs::path scratch)
      : tasks_(tasks), listener_(listener), scratch_(std::move(scratch)) {}

  void run(std::span<const std::unique_ptr<Worker>> workers, int cores) {
    busy_ = workers.size();
    const int cores_each = std::max(cores / std::max(static_cast<int>(busy_), 1), 1);
    std::vector<std::jthread> threads;
    for (const auto& worker : workers) threads.emplace_back([&] { work(*worker, cores_each); });
    std::unique_lock lock(mutex_);
    while (!idle_.wait_for(lock, kTickPeriod, [this] { return busy_ == 0; })) {
      if (listener_.tick) guarded(listener_.tick);
    }
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void work(Worker& worker, int cores) {
    std::unique_lock lock(mutex_);
    while (next_ < tasks_.size() && !error_ && interruption() == 0) {
      const std::size_t index = next_++;
      const fs::path folder = scratch_ / fmt::format("case-{}", index);
      if (listener_.started) guarded([&] { listener_.started(index); });
      lock.unlock();
      try {
        const TaskResult result = worker.run(tasks_[index], folder, cores);
        lock.lock();
        guarded([&] { listener_.finished(index, result); });
        lock.unlock();
        remove_tree(folder);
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
  require_matching_torch();
  for (int i = 0; i < (options.site ? 1 : options.jobs); ++i) {
    const auto log = [&](const char* role) {
      return scratch_.path() / fmt::format("{}-{}.log", role, i);
    };
    workers_.push_back(std::make_unique<Worker>(
        options.site ? options.site : std::make_shared<LocalSite>(log("server"), options.timeout),
        options, log("judge")));
  }
}

Runner::~Runner() = default;

void Runner::prepare(const TrainerCommand& trainer, Backend backend) {
  workers_.front()->prepare(trainer, backend);
}

Greeting Runner::greet(const TrainerCommand& trainer, Backend backend) {
  return workers_.front()->greet(trainer, backend);
}

void Runner::run(const std::vector<Task>& tasks, const RunListener& listener) {
  Schedule(tasks, listener, scratch_.path())
      .run(std::span(workers_).first(std::min(workers_.size(), tasks.size())), cores_);
}

}  // namespace rankcheck
