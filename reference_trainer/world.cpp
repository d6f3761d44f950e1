#include "reference_trainer/world.h"

#include <ATen/ATen.h>

#include <numeric>
#include <utility>

namespace reference {
namespace {

/// Collectives work in place, on plain memory: given a strided view, NCCL refuses it and Gloo
/// overwrites the elements in between.
at::Tensor dense_copy(const at::Tensor& tensor) {
  return tensor.detach().clone(at::MemoryFormat::Contiguous);
}

}  // namespace

std::vector<int> spaced_ranks(int first, int count, int stride) {
  std::vector<int> ranks(count);
  for (int i = 0; i < count; ++i) ranks[i] = first + (i * stride);
  return ranks;
}

World::World(c10::intrusive_ptr<c10d::ProcessGroup> group, std::vector<at::Device> devices)
    : group_(std::move(group)), devices_(std::move(devices)) {}

c10::intrusive_ptr<c10d::Work> World::all_reduce_async(const at::Tensor& tensor) const {
  std::vector<at::Tensor> operands{tensor};
  return group_->allreduce(operands);
}

at::Tensor World::all_reduce(const at::Tensor& tensor) const {
  at::Tensor total = dense_copy(tensor);
  all_reduce_async(total)->wait();
  return total;
}

at::Tensor World::reduce_scatter(const at::Tensor& rows) const {
  std::vector<std::vector<at::Tensor>> everyones{dense_copy(rows).unbind()};
  std::vector<at::Tensor> mine{at::empty_like(everyones[0][0])};
  group_->reduce_scatter(mine, everyones)->wait();
  return mine.front();
}

bool World::any(bool condition) const {
  const at::Tensor flag = at::full({1}, condition ? 1 : 0, at::device(device()).dtype(at::kFloat));
  return all_reduce(flag).item<bool>();
}

at::Tensor World::broadcast(const at::Tensor& tensor) const {
  std::vector<at::Tensor> operands{dense_copy(tensor)};
  group_->broadcast(operands)->wait();
  return operands.front();
}

at::Tensor World::all_gather(const at::Tensor& tensor) const {
  std::vector<at::Tensor> mine{dense_copy(tensor)};
  std::vector<std::vector<at::Tensor>> everyones(1);
  for (int peer = 0; peer < size(); ++peer) everyones[0].push_back(at::empty_like(mine[0]));
  group_->allgather(everyones, mine)->wait();
  return at::stack(everyones[0]);
}

at::Tensor World::all_gather_uneven(const at::Tensor& rows) const {
  // An all-gather needs one shape on all ranks: pad to the longest, then cut the padding off.
  const at::Tensor counts =
      all_gather(at::full({}, rows.size(0), rows.options().dtype(at::kLong))).cpu();
  std::vector<std::int64_t> shape = rows.sizes().vec();
  shape[0] = counts.max().item<std::int64_t>();
  const at::Tensor padded = rows.new_zeros(shape);
  padded.narrow(0, 0, rows.size(0)).copy_(rows);

  std::vector<at::Tensor> pieces = all_gather(padded).unbind();
  for (int peer = 0; peer < size(); ++peer) {
    pieces[peer] = pieces[peer].narrow(0, 0, counts[peer].item<std::int64_t>());
  }
  return at::cat(pieces);
}

at::Tensor World::all_to_all(const at::Tensor& rows, Counts sent, Counts received) const {
  std::vector<std::int64_t> shape = rows.sizes().vec();
  if (!received.empty()) shape[0] = std::reduce(received.begin(), received.end());
  at::Tensor outgoing = dense_copy(rows);
  at::Tensor incoming = outgoing.new_empty(shape);
  // Torch 2.14 deprecates this name, and 2.11 has no other.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  group_->alltoall_base(incoming, outgoing, received, sent)->wait();
#pragma GCC diagnostic pop
  return incoming;
}

// Gloo's transfers go on side by side as they are. NCCL runs them in turn unless they are batched,
// and a batched one meets only another that is batched.
void World::send_and_receive(int peer, const at::Tensor& sent, const at::Tensor& room) const {
  if (!sent.defined() && !room.defined()) return;
  const bool batches = group_->getBackend(device().type())->supportsCoalescing();
  std::vector<at::Tensor> outgoing{sent.defined() ? dense_copy(sent) : sent};
  std::vector<at::Tensor> incoming{room};
  std::vector<c10::intrusive_ptr<c10d::Work>> works;

  if (batches) group_->startCoalescing(device().type());
  if (sent.defined()) works.push_back(group_->send(outgoing, peer, /*tag=*/0));
  if (room.defined()) works.push_back(group_->recv(incoming, peer, /*tag=*/0));
  if (batches) works = {group_->endCoalescing(device().type())};
  for (const auto& work : works) work->wait();
}

void World::barrier() const {
  c10d::BarrierOptions options;
  options.device = device();
  // NCCL would otherwise guess the device from the rank, which is wrong in a group of some ranks.
  if (!device().is_cpu()) options.device_ids = {device().index()};
  group_->barrier(options)->wait();
}

}  // namespace reference
