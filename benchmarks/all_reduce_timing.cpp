// The time that `validate` gives for an all-reduce, against a bare loop over the same process
// group. The two take turns, so that load on the machine falls on both alike. It exits 1 if the
// median of their ratios is more than 5% from 1.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>

#include <chrono>
#include <cmath>
#include <thread>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "harness/backends/backend.h"
#include "harness/rank/hardware/transport.h"

namespace rankcheck::validate {
namespace {

constexpr int kRanks = 2;
constexpr int kTurns = 300;
constexpr int kCalls = 20;  // As many as `validate` times together, and nccl-tests does.
constexpr double kLimit = 0.05;

bool within_limit = true;

struct Turn {
  double ours_s = 0;
  double bare_s = 0;
};

/// One rank, in a thread of its own.
class Contestant {
 public:
  Contestant(int rank, const c10::intrusive_ptr<c10d::Store>& store, std::int64_t bytes)
      : group_(connect_group(Backend::gloo, {.rank = rank, .processes = kRanks}, store,
                             std::chrono::minutes(1))),
        transport_(*group_, c10::kCPU),
        buffers_{.input = {}, .output = at::zeros({bytes / 4})} {}

  /// Each goes first in every other turn.
  Turn take_turn() {
    Turn turn;
    const bool bare_first = turns_++ % 2 == 0;
    if (bare_first) turn.bare_s = bare_loop();
    turn.ours_s = transport_.time(Operation::all_reduce, buffers_, kCalls);
    if (!bare_first) turn.bare_s = bare_loop();
    return turn;
  }

 private:
  double bare_loop() {
    std::vector<at::Tensor> tensors{buffers_.output};
    group_->barrier()->wait();
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) group_->allreduce(tensors)->wait();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kCalls;
  }

  c10::intrusive_ptr<c10d::ProcessGroup> group_;
  Transport transport_;
  Buffers buffers_;
  int turns_ = 0;
};

void all_reduce(benchmark::State& state) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  const std::int64_t bytes = state.range(0);
  std::optional<Contestant> peer;
  const std::jthread peers_thread([&] {
    peer.emplace(1, store, bytes);
    for (int turn = 0; turn < kTurns; ++turn) peer->take_turn();
  });
  Contestant own(0, store, bytes);
  std::vector<double> ours_s;
  std::vector<double> bare_s;
  std::vector<double> ratios;
  while (state.KeepRunning()) {
    const Turn turn = own.take_turn();
    state.SetIterationTime(turn.ours_s);
    ours_s.push_back(turn.ours_s);
    bare_s.push_back(turn.bare_s);
    ratios.push_back(turn.ours_s / turn.bare_s);
  }
  state.counters["ours_us"] = 1e6 * summarize_times(ours_s).median_s;
  state.counters["bare_us"] = 1e6 * median(bare_s);
  state.counters["ratio"] = median(ratios);
  within_limit = within_limit && std::abs(median(ratios) - 1) <= kLimit;
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is how Google Benchmark registers.
BENCHMARK(all_reduce)
    ->ArgName("bytes")
    ->RangeMultiplier(16)
    ->Range(4 << 10, 1 << 20)
    ->Iterations(kTurns)
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace rankcheck::validate

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  at::set_num_threads(1);
  const std::size_t ran = benchmark::RunSpecifiedBenchmarks();
  return ran > 0 && rankcheck::validate::within_limit ? 0 : 1;
}
