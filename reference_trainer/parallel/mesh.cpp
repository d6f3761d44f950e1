#include "reference_trainer/parallel/mesh.h"

#include <ATen/ATen.h>

#include <utility>

namespace reference {

Axis::Axis(std::vector<int> ranks, rankcheck::Session& session, const World& world)
    : ranks_(std::move(ranks)) {
  if (size() > 1) group_.emplace(session.make_group(ranks_), world.devices());
}

at::Tensor Axis::own_chunk(const at::Tensor& tensor, std::int64_t dim) const {
  return tensor.chunk(size(), dim).at(rank());
}

at::Tensor Axis::all_reduce(const at::Tensor& tensor) const {
  return group_ ? group_->all_reduce(tensor) : tensor;
}

at::Tensor Axis::all_gather(const at::Tensor& tensor, std::int64_t dim) const {
  return group_ ? at::cat(group_->all_gather(tensor).unbind(), dim) : tensor;
}

at::Tensor Axis::reduce_scatter(const at::Tensor& tensor, std::int64_t dim) const {
  return group_ ? group_->reduce_scatter(at::stack(tensor.chunk(size(), dim))) : tensor;
}

at::Tensor Axis::all_to_all(const at::Tensor& rows, const Counts& sent,
                            const Counts& received) const {
  return group_ ? group_->all_to_all(rows, sent, received) : rows;
}

Mesh make_mesh(rankcheck::Session& session, const World& world) {
  const rankcheck::ParallelSpec& layout = session.job().parallel.value();
  const int replicas = session.job().data_ranks();
  const int expert_copies = session.job().model.experts > 0 ? replicas / layout.expert : 1;
  const int rank = world.rank();

  // The `size` ranks, `stride` apart, among which this one is.
  const auto line = [&](int size, int stride) {
    return spaced_ranks(rank - (rank / stride % size * stride), size, stride);
  };
  const int data_stride = layout.tensor * layout.context;
  const std::vector<int> stages = line(layout.pipeline, data_stride * replicas);
  const bool is_an_end = stages.size() > 1 && (rank == stages.front() || rank == stages.back());

  // Every rank makes its groups in this one order, or two would wait for each other.
  const auto axis = [&](std::vector<int> ranks) { return Axis(std::move(ranks), session, world); };
  return {.tensor = axis(line(layout.tensor, 1)),
          .context = axis(line(layout.context, layout.tensor)),
          .data = axis(line(replicas, data_stride)),
          .pipeline = axis(stages),
          .expert = axis(line(layout.expert, data_stride)),
          .expert_replicas = axis(line(expert_copies, data_stride * layout.expert)),
          .ends = axis(is_an_end ? std::vector{stages.front(), stages.back()} : std::vector{rank})};
}

}  // namespace reference
