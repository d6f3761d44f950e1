#include "reference_trainer/world.h"

#include <ATen/ATen.h>

#include <utility>

namespace reference {
namespace {

/// Collectives work in place, on plain memory: given a strided view, NCCL refuses it and Gloo
/// overwrites the elements in between.
at::Tensor dense_copy(const at::Tensor& tensor) {
  return tensor.detach().clone(at::MemoryFormat::Contiguous);
}

}  // namespace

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

void World::barrier() const {
  c10d::BarrierOptions options;
  options.device = device();
  group_->barrier(options)->wait();
}

}  // namespace reference
