// Where CUDA's kernels take other dtypes than the CPU's do. torch's own table of operators, in
// torch/testing/_internal/common_methods_invocations.py, lists both (`dtypes`, `dtypesIfCUDA`).
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/ivalue.h>

#include <cstdint>

namespace rankcheck::virtual_gpus {

/// Refuses integers to the operators that take them only on the CPU, such as matrix products.
void check_dtypes(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

/// `histc` on the host, which takes integers only on CUDA. A mixture of experts counts its tokens
/// with it.
at::Tensor histogram(const at::Tensor& input, std::int64_t bins, const at::Scalar& min,
                     const at::Scalar& max);

}  // namespace rankcheck::virtual_gpus
