// The rank server of `validate`. A launch's job file says which stage its ranks run.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include "harness/rank/hardware/stages.h"
#include "harness/rank/setup.h"

namespace rankcheck::validate {
namespace {

/// The time that this process's threads have waited for a core, over the time that they have run.
double core_wait() {
  double ran_ns = 0;
  double waited_ns = 0;
  std::error_code absent;
  for (const fs::directory_entry& thread : fs::directory_iterator("/proc/self/task", absent)) {
    double ran = 0;
    double waited = 0;
    std::ifstream(thread.path() / "schedstat") >> ran >> waited;
    ran_ns += ran;
    waited_ns += waited;
  }
  return ran_ns > 0 ? waited_ns / ran_ns : 0;
}

class StageRank {
 public:
  explicit StageRank(const ForkedRank& rank)
      : rank_(rank),
        seat_(seat_of(rank)),
        spec_(Json::parse(read_file(job_file(rank.folder()))).get<StageSpec>()),
        recorder_(RankFiles(rank.folder(), seat_.rank), Seconds(spec_.pulse_s)) {}

  [[noreturn]] void run() {
    try {
      measure();
    } catch (...) {
      report_error();
      rank_.linger(Ending::threw);
    }
    recorder_.record("finished", core_wait());
    rank_.linger(Ending::returned);
  }

 private:
  void measure() {
    const Backend backend = rank_.spec.job.backend;
    if (spec_.stage == Stage::inventory) return take_inventory(backend, seat_, recorder_, device_);

    recorder_.begin({Dependence::device, "opening its device"});
    device_ = open_devices(backend, seat_).front();
    try_device(*device_);
    recorder_.begin({Dependence::transport, "connecting to the other ranks"});
    store_ = connect_store(rank_);
    StageContext context(spec_, seat_, *device_, recorder_, store_);
    if (spec_.stage == Stage::arithmetic) return measure_arithmetic(context);
    // These sums are exact in any order, and that mode would keep NCCL off NVSwitch's reductions.
    at::globalContext().setDeterministicAlgorithms(false, /*warn_only=*/false);
    group_ = connect_group(backend, seat_, store_, transport_timeout(rank_));
    (spec_.stage == Stage::links ? measure_links : measure_collectives)(context, *group_);
  }

  /// An error says little of whose fault it is. Whether the device still works says more.
  void report_error() {
    const std::string message = current_error();
    fmt::print(stderr, "{}\n", message);
    recorder_.flush();
    recorder_.record("error", message);
    try {
      try_device(device_ ? *device_ : open_devices(rank_.spec.job.backend, seat_).front());
    } catch (...) {
      recorder_.record("device_error", current_error());
    }
  }

  const ForkedRank& rank_;
  Seat seat_;
  StageSpec spec_;
  Recorder recorder_;
  std::optional<c10::Device> device_;
  // These outlive an error, or the other ranks would fail too.
  c10::intrusive_ptr<c10d::Store> store_;
  c10::intrusive_ptr<c10d::ProcessGroup> group_;
};

}  // namespace
}  // namespace rankcheck::validate

int main() {
  using namespace rankcheck;
  const std::optional<Backend> backend = requested_backend();
  if (!backend) {
    fmt::print(stderr, "This is for `rankcheck validate` to start.\n");
    return 2;
  }
  preload_backend(*backend);
  at::set_num_threads(1);
  if (const std::optional<ForkedRank> rank = greet_and_serve(*backend, {}, ::fork)) {
    validate::StageRank(*rank).run();
  }
  return 0;
}
