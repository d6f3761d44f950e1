#include "harness/rank/hardware/transport.h"

#include <ATen/ATen.h>

#include "harness/backends/backend.h"
#include "harness/launch/channel.h"

// Torch 2.14 deprecates the names of three collectives, and 2.11 has no others.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace rankcheck::validate {

Transport::Transport(c10d::ProcessGroup& group, c10::Device device)
    : group_(group),
      device_(device),
      batches_(group.getBackend(device.type())->supportsCoalescing()) {
  // Batched transfers use the communicator of all ranks, which the first collective makes.
  if (batches_) line_up();
}

void Transport::call(Operation operation, Buffers& buffers) {
  std::vector<at::Tensor> in_place{buffers.output};
  std::vector<std::int64_t> even_outputs;
  std::vector<std::int64_t> even_inputs;
  const int rank = group_.getRank();
  const int ranks = group_.getSize();
  switch (operation) {
    case Operation::all_reduce:
      group_.allreduce(in_place)->wait();
      break;
    case Operation::all_gather:
      group_._allgather_base(buffers.output, buffers.input)->wait();
      break;
    case Operation::reduce_scatter:
      group_._reduce_scatter_base(buffers.output, buffers.input)->wait();
      break;
    case Operation::broadcast:
      group_.broadcast(in_place, {.rootRank = buffers.root})->wait();
      break;
    case Operation::all_to_all:
      group_.alltoall_base(buffers.output, buffers.input, even_outputs, even_inputs)->wait();
      break;
    case Operation::send_receive:
      exchange(buffers.input, (rank + 1) % ranks, buffers.output, (rank + ranks - 1) % ranks);
      break;
  }
}

/// Outside a batch NCCL's transfers run one by one, and a ring of ranks that all receive first
/// deadlocks.
void Transport::exchange(const at::Tensor& sent, int to, const at::Tensor& received, int from) {
  std::vector<at::Tensor> outgoing{sent};
  std::vector<at::Tensor> incoming{received};
  std::vector<c10::intrusive_ptr<c10d::Work>> works;
  if (batches_) group_.startCoalescing(device_.type());
  if (received.defined()) works.push_back(group_.recv(incoming, from, /*tag=*/0));
  if (sent.defined()) works.push_back(group_.send(outgoing, to, /*tag=*/0));
  if (batches_) works = {group_.endCoalescing(device_.type())};
  for (const auto& work : works) {
    if (work) work->wait();
  }
}

void Transport::finish() const { synchronize_devices({device_}); }

void Transport::line_up() {
  Buffers token{.input = {}, .output = at::zeros({1}, device_)};
  call(Operation::all_reduce, token);
  finish();
}

double Transport::time(Operation operation, Buffers& buffers, int calls) {
  line_up();
  const Clock::time_point start = Clock::now();
  for (int done = 0; done < calls; ++done) call(operation, buffers);
  finish();
  return Seconds(Clock::now() - start).count() / calls;
}

Timing summarize_times(const std::vector<double>& seconds) {
  return {.best_s = std::ranges::min(seconds),
          .median_s = median(seconds),
          .tries = std::ssize(seconds)};
}

}  // namespace rankcheck::validate
