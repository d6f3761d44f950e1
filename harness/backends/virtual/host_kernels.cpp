#include "harness/backends/virtual/host_kernels.h"

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include <array>

#include "harness/backends/virtual/dtypes.h"

namespace rankcheck::virtual_gpus {
namespace {

using at::Tensor;
using c10::DispatchKeySet;
using c10::OperatorHandle;
using torch::jit::Stack;

/// On CUDA, `softmax(half, dtype=float)` asks the kernel to widen.
void softmax(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  if (std::exchange(stack->back(), false).toBool()) {
    c10::IValue& input = torch::jit::peek(*stack, 0, 3);
    input = input.toTensor().to(at::kFloat);
  }
  run_cpu_kernel(op, keys, stack);
}

void softmax_backward(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  const at::ScalarType own = torch::jit::peek(*stack, 0, 4).toTensor().scalar_type();
  const at::ScalarType wanted = std::exchange(stack->back(), own).toScalarType();
  run_cpu_kernel(op, keys, stack);
  stack->back() = stack->back().toTensor().to(wanted);
}

void histc(const OperatorHandle& op, DispatchKeySet /*keys*/, Stack* stack) {
  const Stack given = pop_arguments(op, stack);
  stack->emplace_back(
      histogram(given[0].toTensor(), given[1].toInt(), given[2].toScalar(), given[3].toScalar()));
}

/// A matrix product with an `out_dtype`, which is computed in that.
void wide_product(const OperatorHandle& op, DispatchKeySet /*keys*/, Stack* stack) {
  Stack given = pop_arguments(op, stack);
  const auto dtype = given.begin() + op.schema().argumentIndexWithName("out_dtype").value();
  for (auto operand = given.begin(); operand != dtype; ++operand) {
    *operand = operand->toTensor().to(dtype->toScalarType());
  }
  given.erase(dtype);
  const char* const overload = op.schema().overload_name() == "dtype" ? "" : "out";
  c10::Dispatcher::singleton()
      .findSchemaOrThrow(op.schema().name().c_str(), overload)
      .callBoxed(given);
  stack->push_back(given.front());
}

/// Returns the gradients of the input and of the weight.
void rms_norm_backward(const OperatorHandle& op, DispatchKeySet /*keys*/, Stack* stack) {
  const Stack given = pop_arguments(op, stack);
  const Tensor& input = given[1].toTensor();
  const Tensor weight = given[4].isNone() ? Tensor() : given[4].toTensor();
  const std::vector<std::int64_t> shape = given[2].toIntVector();
  const std::array<std::int64_t, 2> rows = {-1, c10::multiply_integers(shape)};
  const at::ScalarType wide = at::toOpMathType(input.scalar_type());
  const Tensor inverse_rms = given[3].toTensor().reshape({-1, 1}).to(wide);
  const Tensor normalized = input.reshape(rows).to(wide) * inverse_rms;
  const Tensor grad = given[0].toTensor().reshape(rows).to(wide);
  const Tensor scaled = weight.defined() ? grad * weight.reshape({-1}) : grad;
  const Tensor along = (scaled * normalized).mean(1, /*keepdim=*/true);
  stack->emplace_back(
      ((scaled - (normalized * along)) * inverse_rms).reshape_as(input).to(input.dtype()));
  stack->emplace_back(
      weight.defined() ? (grad * normalized).sum(0).reshape(shape).to(weight.dtype()) : Tensor());
}

constexpr auto kHostKernels = std::to_array<NamedKernel>({
    {"_softmax", softmax},
    {"_log_softmax", softmax},
    {"_softmax_backward_data", softmax_backward},
    {"_log_softmax_backward_data", softmax_backward},
    {"histc", histc},
    {"mm.dtype", wide_product},
    {"mm.dtype_out", wide_product},
    {"bmm.dtype", wide_product},
    {"bmm.dtype_out", wide_product},
    {"addmm.dtype", wide_product},
    {"addmm.dtype_out", wide_product},
    {"baddbmm.dtype", wide_product},
    {"baddbmm.dtype_out", wide_product},
    {"_fused_rms_norm_backward", rms_norm_backward},
    // These composites choose an implementation by device type, so they must see host tensors.
    {"convolution", run_cpu_kernel},
    {"_convolution", run_cpu_kernel},
    {"convolution_backward", run_cpu_kernel},
});

}  // namespace

std::span<const NamedKernel> host_kernels() { return kHostKernels; }

}  // namespace rankcheck::virtual_gpus
