// Takes one case at a time through its launches and to the judge.
#pragma once

#include <memory>
#include <optional>

#include "harness/launch/runner.h"
#include "harness/launch/site.h"

namespace rankcheck {

class Worker {
 public:
  Worker(std::shared_ptr<Site> site, RunnerOptions options, fs::path judge_log);

  void prepare(const TrainerCommand& trainer, Backend backend) { site_->prepare(trainer, backend); }
  Greeting greet(const TrainerCommand& trainer, Backend backend);

  /// `folder` must not exist yet. The judge may use `cores`. Throws nothing but Interrupted and
  /// SiteLost.
  TaskResult run(const Task& task, const fs::path& folder, int cores);

 private:
  Outcome launch(LaunchOrder order);
  Child& judge();

  std::shared_ptr<Site> site_;
  RunnerOptions options_;
  fs::path judge_log_;
  std::optional<Child> judge_;
};

}  // namespace rankcheck
