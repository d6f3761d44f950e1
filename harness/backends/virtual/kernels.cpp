#include "harness/backends/virtual/kernels.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>

#include <memory>
#include <optional>
#include <set>
#include <string_view>

#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/forks.h"
#include "harness/backends/virtual/host_kernels.h"
#include "harness/backends/virtual/memory.h"
#include "harness/backends/virtual/on_stand_ins/fused_attention.h"
#include "harness/backends/virtual/on_stand_ins/in_order.h"
#include "harness/backends/virtual/placement.h"
#include "harness/backends/virtual/stand_ins.h"
#include "harness/backends/virtual/unsupported.h"

namespace rankcheck::virtual_gpus {
namespace {

using at::Tensor;
using c10::DispatchKey;
using torch::CppFunction;

/// It stays until the process ends.
torch::Library& permanent_library(const char* space, DispatchKey key) {
  return *std::make_unique<torch::Library>(torch::Library::IMPL, space, key, __FILE__, __LINE__)
              .release();
}

class Launcher final : public c10::OperatorKernel {
 public:
  explicit Launcher(HostKernel kernel) : kernel_(kernel) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const c10::Device device = check_call(op, *stack);
    (torch_has_cuda() ? run_in_order : run_on_host)(op, keys, stack, device, kernel_);
  }

 private:
  HostKernel kernel_;
};

CppFunction staying_on_device() { return CppFunction::makeFromBoxedFunction<&run_cpu_kernel>(); }

c10::Device allocation_device(std::optional<c10::Device> asked, std::optional<bool> pinned) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  return device(asked ? asked->index() : kCurrent);
}

Tensor empty(c10::IntArrayRef size, std::optional<at::ScalarType> dtype,
             std::optional<at::Layout> /*layout*/, std::optional<c10::Device> asked,
             std::optional<bool> pinned, std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(allocation_device(asked, pinned));
  return at::detail::empty_generic(size, &device_allocator(),
                                   c10::DispatchKeySet(DispatchKey::CUDA),
                                   c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride,
                     std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                     std::optional<c10::Device> asked, std::optional<bool> pinned) {
  const c10::DeviceGuard guard(allocation_device(asked, pinned));
  return at::detail::empty_strided_generic(size, stride, &device_allocator(),
                                           c10::DispatchKeySet(DispatchKey::CUDA),
                                           c10::dtype_or_default(dtype));
}

/// The one operator that may span devices.
Tensor& copy(Tensor& to, const Tensor& from, bool non_blocking) {
  if (to.is_meta()) return to;
  check_not_forked();
  torch_has_cuda() ? copy_in_order(to, from, non_blocking) : copy_on_host(to, from);
  return to;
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
  // It has no generator argument. Left on the device, its inner `bernoulli_` finds the right one.
  aten.impl("native_dropout", staying_on_device());
  for (const char* name : {"_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor",
                           "_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor"}) {
    aten.impl(name, CppFunction::makeFromBoxedFunction<&decline>());
  }
  for (const auto table : {host_kernels(), attention_kernels()}) {
    for (const auto& [name, kernel] : table) aten.impl(name, launching(kernel));
  }
  register_layers(aten);
}

bool is_view(const c10::FunctionSchema& schema) {
  const auto& results = schema.returns();
  return results.size() == 1 && results[0].alias_info() != nullptr && !is_written(results[0]);
}

std::vector<c10::OperatorHandle> aten_operators_with(DispatchKey key) {
  std::vector<c10::OperatorHandle> all;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (op && name.getNamespace() == "aten" && op->hasKernelForDispatchKey(key)) all.push_back(*op);
  }
  return all;
}

/// For the poser: gives `key` a kernel for each ATen operator that has one for `cpu_key`. A
/// fallback alone is not enough: it loses to composite kernels, whose arithmetic can differ from
/// the CPU's.
void mirror_kernels(DispatchKey cpu_key, DispatchKey key) {
  torch::Library& aten = permanent_library("aten", key);
  for (const c10::OperatorHandle& op : aten_operators_with(cpu_key)) {
    if (op.hasKernelForDispatchKey(key)) continue;
    aten.impl(c10::toString(op.operator_name()).c_str(),
              is_view(op.schema()) ? staying_on_device() : launching(run_cpu_kernel));
  }
  // For extensions' operators, and to name those that have no CPU kernel.
  permanent_library("_", key).fallback(launching(run_cpu_kernel));
}

CppFunction in_place_of_cudas(const c10::OperatorHandle& op, DispatchKey cpu_key) {
  return op.hasKernelForDispatchKey(cpu_key) ? launching(run_cpu_kernel) : staying_on_device();
}

/// For the stand-ins: replaces each of ATen's kernels for `key` that would launch GPU code.
void replace_kernels(DispatchKey cpu_key, DispatchKey key, const std::set<std::string_view>& kept) {
  torch::Library& aten = permanent_library("aten", key);
  for (const c10::OperatorHandle& op : aten_operators_with(key)) {
    const std::string_view name = std::string_view(op.schema().name()).substr(sizeof "aten:");
    if (is_view(op.schema()) || kept.contains(name)) continue;
    aten.impl(c10::toString(op.operator_name()).c_str(), in_place_of_cudas(op, cpu_key));
  }
}

struct Unheard final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

CppFunction launching(HostKernel kernel) {
  return CppFunction::makeFromBoxedFunctor(std::make_unique<Launcher>(kernel));
}

void replace_extensions_kernel(const std::string& name, const std::string& overload) {
  const auto op = c10::Dispatcher::singleton().findSchema({name, overload});
  const bool has_both = op && op->hasKernelForDispatchKey(DispatchKey::CUDA) &&
                        op->hasComputedKernelForDispatchKey(DispatchKey::CPU);
  if (!has_both) return;
  Unheard unheard;
  const c10::WarningUtils::WarningHandlerGuard guard(&unheard);
  permanent_library(name.substr(0, name.find(':')).c_str(), DispatchKey::CUDA)
      .impl(c10::toString(op->operator_name()).c_str(), in_place_of_cudas(*op, DispatchKey::CPU));
}

void register_kernels() {
  torch::Library& aten = permanent_library("aten", DispatchKey::CUDA);
  if (torch_has_cuda()) {
    Unheard unheard;  // That a kernel is replaced.
    const c10::WarningUtils::WarningHandlerGuard guard(&unheard);
    replace_kernels(DispatchKey::CPU, DispatchKey::CUDA,
                    {"resize_", "set_", "is_set_to", "record_stream", "_efficientzerotensor"});
    replace_kernels(DispatchKey::SparseCPU, DispatchKey::SparseCUDA,
                    {"empty", "empty_like", "clone", "copy_", "copy_sparse_to_sparse_", "zero_",
                     "_sparse_coo_tensor_with_dims", "_sparse_coo_tensor_with_dims_and_tensors",
                     "resize_as_sparse_", "sparse_resize_", "sparse_resize_and_clear_", "_nnz",
                     "sparse_dim", "dense_dim", "_dimI", "_dimV", "is_coalesced", "_coalesced_"});
    register_special_kernels(aten);
    register_fused_attention(aten);
    return;
  }
  register_special_kernels(aten);
  aten.impl("record_stream", [](Tensor& /*tensor*/, c10::Stream /*stream*/) {});
  mirror_kernels(DispatchKey::CPU, DispatchKey::CUDA);
  mirror_kernels(DispatchKey::SparseCPU, DispatchKey::SparseCUDA);
  for (const DispatchKey key :
       {DispatchKey::SparseCsrCUDA, DispatchKey::QuantizedCUDA, DispatchKey::NestedTensorCUDA}) {
    permanent_library("_", key).fallback(CppFunction::makeFromBoxedFunction<&refuse_layout>());
  }
}

}  // namespace rankcheck::virtual_gpus
