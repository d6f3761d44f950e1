// Collectives that autograd can see through.
//
// A collective is a linear map, so its backward pass is its transpose, which is a collective too.
// Nearly every bug of tensor parallelism is a wrong pair. These are the right ones, from
// "Megatron-LM" (arXiv 1909.08053, section 3):
//
//     forward           backward          turns
//     nothing           all-reduce        a replicated tensor into the input of split work
//     all-reduce        nothing           partial sums into a replicated tensor
//     all-gather        reduce-scatter    chunks into the input of split work
//     reduce-scatter    all-gather        partial sums into chunks
//     all-to-all        all-to-all, back  one way of splitting into another
//
// The gradient of a replicated tensor is whole on every rank. It is not a part to be summed.
#pragma once

#include <functional>

#include "reference_trainer/parallel/mesh.h"

namespace reference {

using Map = std::function<at::Tensor(const at::Tensor&)>;

/// `forward(x)`, whose gradient goes back to `x` through `backward`. Autograd records neither.
at::Tensor with_backward(const at::Tensor& x, const Map& forward, const Map& backward);

// Each `axis` has to last until the backward pass.

at::Tensor copy_to(const Axis& axis, const at::Tensor& replicated);
at::Tensor reduce_from(const Axis& axis, const at::Tensor& partial);
at::Tensor gather_from(const Axis& axis, const at::Tensor& chunk, std::int64_t dim);
at::Tensor reduce_scatter_to(const Axis& axis, const at::Tensor& partial, std::int64_t dim);
at::Tensor all_to_all(const Axis& axis, const at::Tensor& rows, const Counts& sent = {},
                      const Counts& received = {});

}  // namespace reference
