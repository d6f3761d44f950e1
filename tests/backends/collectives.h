// Those of these that return a tensor run one collective to its end, and return what it wrote.
#pragma once

#include "tests/backends/ranks.h"

// Torch 2.14 deprecates three of these names, and 2.11 has no others.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace rankcheck::test {

using at::Tensor;
using c10d::ReduceOp;
using Counts = std::vector<std::int64_t>;

inline Tensor all_reduce(const Rank& r, const Tensor& tensor, const ReduceOp& op = ReduceOp::SUM) {
  Tensors tensors{tensor};
  r.group->allreduce(tensors, {.reduceOp = op})->wait();
  return tensor;
}

inline Tensor broadcast(const Rank& r, const Tensor& tensor, int root) {
  Tensors tensors{tensor};
  r.group->broadcast(tensors, {.rootRank = root})->wait();
  return tensor;
}

inline Tensor all_gather(const Rank& r, Tensor output, Tensor input) {
  r.group->_allgather_base(output, input)->wait();
  return output;
}

inline Tensor all_gather_list(const Rank& r, const Tensors& outputs, const Tensor& input) {
  std::vector<Tensors> lists{outputs};
  Tensors inputs{input};
  r.group->allgather(lists, inputs)->wait();
  return at::cat(outputs);
}

inline Tensor reduce_scatter(const Rank& r, Tensor output, Tensor input,
                             const ReduceOp& op = ReduceOp::SUM) {
  r.group->_reduce_scatter_base(output, input, {.reduceOp = op})->wait();
  return output;
}

inline Tensor reduce_scatter_list(const Rank& r, const Tensor& output, const Tensors& inputs) {
  Tensors outputs{output};
  std::vector<Tensors> lists{inputs};
  r.group->reduce_scatter(outputs, lists)->wait();
  return output;
}

inline Tensor all_to_all(const Rank& r, Tensor output, Tensor input, Counts output_splits = {},
                         Counts input_splits = {}) {
  r.group->alltoall_base(output, input, output_splits, input_splits)->wait();
  return output;
}

inline void gather(const Rank& r, std::vector<Tensors> lists, const Tensor& input, int root) {
  Tensors inputs{input};
  r.group->gather(lists, inputs, {.rootRank = root})->wait();
}

inline c10::intrusive_ptr<c10d::Work> isend(const Rank& r, const Tensor& tensor, int peer) {
  Tensors tensors{tensor};
  return r.group->send(tensors, peer, /*tag=*/0);
}

inline c10::intrusive_ptr<c10d::Work> irecv(const Rank& r, const Tensor& tensor, int peer) {
  Tensors tensors{tensor};
  return r.group->recv(tensors, peer, /*tag=*/0);
}

/// As `batch_isend_irecv`, of the transfers that `post` makes.
inline c10::intrusive_ptr<c10d::Work> batch(const Rank& r, const std::function<void()>& post) {
  r.group->startCoalescing(r.devices[0].type());
  post();
  return r.group->endCoalescing(r.devices[0].type());
}

/// From rank 0 to rank 1.
inline Tensor transfer(const Rank& r, const Tensor& tensor, int tag = 0) {
  Tensors tensors{tensor};
  (r.index == 0 ? r.group->send(tensors, 1, tag) : r.group->recv(tensors, 0, tag))->wait();
  return tensor;
}

}  // namespace rankcheck::test

#pragma GCC diagnostic pop
