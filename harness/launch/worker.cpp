#include "harness/launch/worker.h"

#include <algorithm>

#include "harness/launch/sequence.h"
#include "harness/launch/supervise.h"
#include "harness/support/interrupt.h"
#include "harness/support/layout.h"

namespace rankcheck {
namespace {

constexpr Seconds kJudgeLimit{600};
constexpr int kMostJudgeThreads = 8;

}  // namespace

Worker::Worker(std::shared_ptr<Site> site, RunnerOptions options, fs::path judge_log)
    : site_(std::move(site)), options_(std::move(options)), judge_log_(std::move(judge_log)) {}

Greeting Worker::greet(const TrainerCommand& trainer, Backend backend) {
  judge();  // It loads LibTorch while the server does.
  return site_->open(trainer, backend);
}

TaskResult Worker::run(const Task& task, const fs::path& folder, int cores) {
  TaskResult result{.judgement = {}, .folder = folder};
  std::optional<Clock::time_point> began;
  try {
    fs::create_directories(folder);
    greet(task.trainer, task.job.backend);
    began = Clock::now();
    run_launches(task, folder, [this](const LaunchOrder& order) { return launch(order); });
    judge().send({{"judge", folder.string()}, {"threads", std::min(cores, kMostJudgeThreads)}});
    result.judgement = judge().receive(kJudgeLimit).get<Judgement>();
  } catch (const SiteLost&) {
    throw;
  } catch (const std::exception& error) {
    throw_if_interrupted();
    site_->reset();
    judge_.reset();
    result.judgement.gaps.emplace_back(error.what());
  }
  if (began) result.seconds = Seconds(Clock::now() - *began).count();
  return result;
}

Outcome Worker::launch(LaunchOrder order) {
  // The time for which a disruption holds a rank up is not the trainer's.
  const Seconds timeout =
      options_.timeout + Seconds(order.disruption ? order.disruption->delay_s() : 0);
  order.transport_timeout_s = (timeout + kTransportGrace).count();
  order.share_gpus = options_.share_gpus;
  return supervise(site_->start(order), fs::path(order.case_folder) / order.launch,
                   order.job.processes(), timeout, order.errors_spread);
}

Child& Worker::judge() {
  if (!judge_) {
    judge_.emplace(
        "the judge", std::vector<std::string>{judge_executable()},
        Variables{{"OMP_NUM_THREADS", "1"}, {"MKL_NUM_THREADS", "1"}, {"CUDA_VISIBLE_DEVICES", ""}},
        judge_log_);
  }
  return *judge_;
}

}  // namespace rankcheck
