// How nearly every operator runs on the virtual GPUs: as a kernel on the host, over the same bytes.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <optional>

namespace rankcheck::virtual_gpus {

using HostKernel = void (*)(const c10::OperatorHandle&, c10::DispatchKeySet, torch::jit::Stack*);

/// Runs the CPU's kernel on the tensors as they are. On device tensors, that suits a kernel that
/// touches no data itself, such as a view's or a composite's.
void run_cpu_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack);

/// The device on which a call runs. Throws if CUDA would refuse its arguments.
c10::Device check_call(const c10::OperatorHandle& op, const torch::jit::Stack& stack);

/// Runs `kernel` on the arguments' host twins, and returns the device twins of its results.
void run_on_host(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack,
                 c10::Device device, HostKernel kernel);

/// Autocast, autograd and observers have already seen the call that a host kernel serves.
struct InHostKernel {
  InHostKernel() {
    if (at::hasCallbacks()) unrecorded.emplace();  // The guard is slow.
  }

  c10::impl::ExcludeDispatchKeyGuard plain{c10::autocast_dispatch_keyset |
                                           c10::autograd_dispatch_keyset_with_ADInplaceOrView};
  std::optional<at::DisableRecordFunctionGuard> unrecorded;
};

/// `copy_` between any devices.
void copy_on_host(const at::Tensor& to, const at::Tensor& from);

/// A copy of a Tensor, Tensor[] or Tensor?[] value, with `replace` applied to each defined tensor.
c10::IValue map_tensors(const c10::IValue& value, const auto& replace) {
  const auto map_one = [&](const c10::IValue& item) {
    const bool is_tensor = item.isTensor() && item.toTensor().defined();
    return is_tensor ? c10::IValue(replace(item.toTensor())) : item;
  };
  if (!value.isTensorList() && !value.isOptionalTensorList()) return map_one(value);
  c10::impl::GenericList mapped(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) mapped.push_back(map_one(item));
  return mapped;
}

}  // namespace rankcheck::virtual_gpus
