#include "harness/backends/virtual/kernels.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/_log_softmax_backward_data_ops.h>
#include <ATen/ops/_log_softmax_ops.h>
#include <ATen/ops/_softmax_backward_data_ops.h>
#include <ATen/ops/_softmax_ops.h>
#include <c10/core/DeviceGuard.h>

#include <memory>
#include <optional>
#include <string>

#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/dtypes.h"
#include "harness/backends/virtual/forks.h"
#include "harness/backends/virtual/host_call.h"
#include "harness/backends/virtual/memory.h"
#include "harness/backends/virtual/placement.h"
#include "harness/backends/virtual/twins.h"
#include "harness/backends/virtual/unsupported.h"

namespace rankcheck::virtual_gpus {
namespace {

using at::Tensor;
using c10::DispatchKey;
using torch::CppFunction;

c10::Device allocation_device(std::optional<c10::Device> asked, std::optional<bool> pinned) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  return device(asked ? asked->index() : kCurrent);
}

Tensor empty(c10::IntArrayRef size, std::optional<at::ScalarType> dtype,
             std::optional<at::Layout> /*layout*/, std::optional<c10::Device> asked,
             std::optional<bool> pinned, std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(allocation_device(asked, pinned));
  return at::detail::empty_generic(size, &device_allocator(),
                                   c10::DispatchKeySet(dispatch_key(device_type())),
                                   c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride,
                     std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                     std::optional<c10::Device> asked, std::optional<bool> pinned) {
  const c10::DeviceGuard guard(allocation_device(asked, pinned));
  return at::detail::empty_strided_generic(size, stride, &device_allocator(),
                                           c10::DispatchKeySet(dispatch_key(device_type())),
                                           c10::dtype_or_default(dtype));
}

/// The one operator that may span devices.
Tensor& copy(Tensor& to, const Tensor& from, bool /*non_blocking*/) {
  if (to.is_meta()) return to;
  check_not_forked();
  Twins twins(c10::kCPU);
  const auto host = [&](const Tensor& tensor) {
    return tensor.device().type() == device_type() ? twins.of(tensor) : tensor;
  };
  host(to).copy_(host(from));
  return to;
}

/// On CUDA, `softmax(half, dtype=float)` asks the kernel to widen, which the CPU's cannot.
template <class Op>
Tensor softmax(const Tensor& input, std::int64_t dim, bool half_to_float) {
  Twins twins(input.device());
  const Tensor host = twins.of(input);
  return twins.of(Op::call(half_to_float ? host.to(at::kFloat) : host, dim, false));
}

template <class Op>
Tensor softmax_backward(const Tensor& grad, const Tensor& output, std::int64_t dim,
                        at::ScalarType input_type) {
  Twins twins(grad.device());
  return twins.of(
      Op::call(twins.of(grad), twins.of(output), dim, grad.scalar_type()).to(input_type));
}

/// Allows `parameter.data = parameter.to(device)`, as CUDA does. Otherwise `Module.to` replaces
/// each parameter, and an optimizer that was made earlier silently keeps the old ones.
bool can_swap_data(const Tensor& self, const Tensor& from) {
  const auto is_plain = [](const Tensor& tensor) {
    return tensor.is_cpu() || tensor.device().type() == device_type();
  };
  return is_plain(self) && is_plain(from) && self.layout() == from.layout();
}

/// Answers "should this call go to cuDNN?".
void decline(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  torch::jit::drop(*stack, op.schema().arguments().size());
  stack->emplace_back(false);
}

void refuse_layout(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* /*stack*/) {
  unsupported(c10::str(op.operator_name(), " for ", keys.highestPriorityTypeId()));
}

void register_special_kernels(torch::Library& aten) {
  aten.impl("empty.memory_format", TORCH_FN(empty));
  aten.impl("empty_strided", TORCH_FN(empty_strided));
  aten.impl("copy_", TORCH_FN(copy));
  aten.impl("_has_compatible_shallow_copy_type", TORCH_FN(can_swap_data));
  aten.impl("histc", TORCH_FN(histogram));
  aten.impl("record_stream", [](Tensor& /*tensor*/, c10::Stream /*stream*/) {});
  aten.impl("_softmax", &softmax<at::_ops::_softmax>);
  aten.impl("_log_softmax", &softmax<at::_ops::_log_softmax>);
  aten.impl("_softmax_backward_data", &softmax_backward<at::_ops::_softmax_backward_data>);
  aten.impl("_log_softmax_backward_data", &softmax_backward<at::_ops::_log_softmax_backward_data>);
  // It has no generator argument. Left on the device, its inner `bernoulli_` finds the right one.
  aten.impl("native_dropout", CppFunction::makeFromBoxedFunction<&run_cpu_kernel>());
  // These composites choose an implementation by device type, so they must see host tensors.
  for (const char* name : {"convolution", "_convolution", "convolution_backward"}) {
    aten.impl(name, CppFunction::makeFromBoxedFunction<&run_on_host>());
  }
  for (const char* name : {"_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor",
                           "_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor"}) {
    aten.impl(name, CppFunction::makeFromBoxedFunction<&decline>());
  }
}

bool is_view(const c10::FunctionSchema& schema) {
  const auto& results = schema.returns();
  return results.size() == 1 && results[0].alias_info() != nullptr && !is_written(results[0]);
}

/// Gives `key` a kernel for each ATen operator that has one for `cpu_key`. A fallback alone is not
/// enough: it loses to composite kernels, whose arithmetic can differ from the CPU's own.
void mirror_kernels(DispatchKey cpu_key, DispatchKey key) {
  torch::Library& aten = permanent_library("aten", key);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten") continue;
    if (!op->hasKernelForDispatchKey(cpu_key) || op->hasKernelForDispatchKey(key)) continue;
    aten.impl(c10::toString(name).c_str(),
              is_view(op->schema()) ? CppFunction::makeFromBoxedFunction<&run_cpu_kernel>()
                                    : CppFunction::makeFromBoxedFunction<&run_on_host>());
  }
  // For extensions' operators, and to name those that have no CPU kernel.
  permanent_library("_", key).fallback(CppFunction::makeFromBoxedFunction<&run_on_host>());
}

}  // namespace

void register_kernels() {
  const DispatchKey dense = dispatch_key(device_type());
  torch::Library& aten = permanent_library("aten", dense);
  register_special_kernels(aten);
  register_layers(aten);
  mirror_kernels(DispatchKey::CPU, dense);
  mirror_kernels(DispatchKey::SparseCPU, dispatch_key(device_type(), at::kSparse));

  for (const DispatchKey kind :
       {DispatchKey::SparseCsr, DispatchKey::Quantized, DispatchKey::NestedTensor}) {
    const DispatchKey key =
        c10::toRuntimePerBackendFunctionalityKey(kind, toBackendComponent(dense));
    permanent_library("_", key).fallback(CppFunction::makeFromBoxedFunction<&refuse_layout>());
  }
}

torch::Library& permanent_library(const char* space, DispatchKey key) {
  return *std::make_unique<torch::Library>(torch::Library::IMPL, space, key, __FILE__, __LINE__)
              .release();
}

}  // namespace rankcheck::virtual_gpus
