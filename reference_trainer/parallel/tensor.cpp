#include "reference_trainer/parallel/tensor.h"

#include <ATen/ATen.h>

namespace reference {

at::Tensor TensorParallel::enter(const at::Tensor& x) const { return copy_to(axis_, x); }

at::Tensor TensorParallel::leave(const at::Tensor& partial) const {
  return reduce_from(axis_, partial);
}

at::Tensor TensorParallel::row_parallel(const at::Tensor& x, const Layer& layer) const {
  return multiply_and_leave(x, layer.weight) + layer.bias;
}

at::Tensor TensorParallel::multiply_and_leave(const at::Tensor& x, const at::Tensor& weight) const {
  return leave(at::linear(x, weight));
}

}  // namespace reference
