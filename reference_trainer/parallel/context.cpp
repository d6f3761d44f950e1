#include "reference_trainer/parallel/context.h"

#include <ATen/ATen.h>

#include <cmath>
#include <limits>

#include "reference_trainer/parallel/tensor.h"

namespace reference {
namespace {

constexpr std::int64_t kHeadDim = 2;

}  // namespace

at::Tensor ContextParallel::own_tokens(const at::Tensor& all) const {
  return axis_.own_chunk(all, kSequenceDim);
}

at::Tensor ContextParallel::own_positions(const at::Tensor& table) const {
  return axis_.own_chunk(table, 0);
}

at::Tensor ContextParallel::attend(const at::Tensor& query, const at::Tensor& key,
                                   const at::Tensor& value) const {
  const auto own_heads = [&](const at::Tensor& x) {
    return trade(x, kHeadDim, kSequenceDim).transpose(kSequenceDim, kHeadDim);
  };
  // One at a time, since C++ does not fix the order of arguments, and these are collectives.
  const at::Tensor queries = own_heads(query);
  const at::Tensor keys = own_heads(key);
  const at::Tensor values = own_heads(value);

  const at::Tensor scores = at::matmul(queries, keys.mT()) / std::sqrt(query.size(-1));
  const at::Tensor future = at::ones_like(scores, at::kBool).triu(1);
  const at::Tensor past = scores.masked_fill(future, -std::numeric_limits<double>::infinity());
  return to_own_tokens(at::matmul(past.softmax(-1), values).transpose(kSequenceDim, kHeadDim));
}

at::Tensor ContextParallel::share_of_mean(const at::Tensor& own_losses,
                                          const rankcheck::Samples& batch) const {
  return own_losses.sum() / batch.target_count();
}

at::Tensor ContextParallel::to_own_tokens(const at::Tensor& x) const {
  return trade(x, kSequenceDim, kHeadDim);
}

at::Tensor ContextParallel::trade(const at::Tensor& x, std::int64_t split_dim,
                                  std::int64_t join_dim) const {
  return at::cat(all_to_all(axis_, at::stack(x.chunk(axis_.size(), split_dim))).unbind(), join_dim);
}

}  // namespace reference
