// The layers that the models share. Each takes its weights by the layer's name.
#pragma once

#include <ATen/ATen.h>
#include <rankcheck/workload.h>

#include <cmath>
#include <limits>
#include <string>

namespace rankcheck {

inline at::Tensor linear(const at::Tensor& x, const NamedTensors& weights,
                         const std::string& layer) {
  return at::linear(x, weights[layer + ".weight"], weights[layer + ".bias"]);
}

inline at::Tensor layer_norm(const at::Tensor& x, const NamedTensors& weights,
                             const std::string& layer) {
  return at::layer_norm(x, {x.size(-1)}, weights[layer + ".weight"], weights[layer + ".bias"]);
}

/// Each has the shape [..., length, width]. Padding comes last in a sequence, so the causal mask
/// hides it too.
inline at::Tensor causal_attention(const at::Tensor& query, const at::Tensor& key,
                                   const at::Tensor& value) {
  const std::int64_t length = query.size(-2);
  const at::Tensor scores = at::matmul(query, key.mT()) / std::sqrt(query.size(-1));
  const at::Tensor future = at::ones({length, length}, query.options().dtype(at::kBool)).triu(1);
  const at::Tensor hidden = scores.masked_fill(future, -std::numeric_limits<double>::infinity());
  return at::matmul(at::softmax(hidden, -1), value);
}

}  // namespace rankcheck
