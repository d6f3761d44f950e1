#include "harness/backends/virtual/host_call.h"

#include <ATen/Context.h>

#include "harness/backends/virtual/defects.h"
#include "harness/backends/virtual/dtypes.h"
#include "harness/backends/virtual/forks.h"
#include "harness/backends/virtual/generators.h"
#include "harness/backends/virtual/placement.h"
#include "harness/backends/virtual/twins.h"
#include "harness/backends/virtual/unsupported.h"

namespace rankcheck::virtual_gpus {
namespace {

using c10::DispatchKey;
using c10::IValue;

}  // namespace

void run_cpu_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
  const DispatchKey key = keys.has(DispatchKey::Sparse) ? DispatchKey::SparseCPU : DispatchKey::CPU;
  if (!op.hasComputedKernelForDispatchKey(key)) {
    unsupported(c10::str(op.operator_name(), ", which has no kernel for ", key));
  }
  op.redispatchBoxed(c10::DispatchKeySet(key), stack);
}

c10::Device check_call(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  const c10::Device device = place_call(op, arguments);
  check_not_forked();
  check_dtypes(op, arguments);
  return device;
}

void run_on_host(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack,
                 c10::Device device, HostKernel kernel) {
  const auto& formals = op.schema().arguments();
  const std::size_t first = stack->size() - formals.size();
  const KernelDefects defects(op, device);
  Twins twins(device);
  c10::SmallVector<at::Tensor, 4> written;
  bool has_16_bit_floats = false;

  for (std::size_t i = 0; i < formals.size(); ++i) {
    IValue& argument = (*stack)[first + i];
    if (argument.isGenerator()) {
      argument = next_host_generator(argument.toGenerator());
    } else if (formals[i].name() == "generator") {
      argument = next_host_generator(at::globalContext().defaultGenerator(device));
    } else if (argument.isDevice()) {
      argument = c10::Device(c10::kCPU);
    } else if (argument.isStorage()) {
      argument = twins.of(argument.toStorage());
    } else {
      argument = map_tensors(argument, [&](const at::Tensor& tensor) {
        if (tensor.is_cpu()) return tensor;
        if (is_written(formals[i])) written.push_back(tensor);
        has_16_bit_floats |= tensor.dtype() == at::kHalf || tensor.dtype() == at::kBFloat16;
        return twins.of(tensor);
      });
    }
  }

  try {
    const InHostKernel in_host_kernel;
    kernel(op, keys, stack);
  } catch (const Unsupported&) {
    throw;
  } catch (const c10::NotImplementedError& error) {
    // CUDA has 16-bit kernels that the CPU lacks. Other dtypes are the caller's mistake on both.
    if (!has_16_bit_floats) throw;
    unsupported(c10::str(op.operator_name(), " in 16 bits: ", error.what_without_backtrace()));
  }

  defects.strike(*stack);
  twins.adopt_reallocations();
  for (const at::Tensor& tensor : written) twins.follow_twin(tensor);
  for (std::size_t i = first; i < stack->size(); ++i) {
    (*stack)[i] = map_tensors((*stack)[i], [&](const at::Tensor& host) { return twins.of(host); });
  }
}

void copy_on_host(const at::Tensor& to, const at::Tensor& from) {
  const InHostKernel in_host_kernel;
  Twins twins(c10::kCPU);
  const auto host = [&](const at::Tensor& each) { return each.is_cuda() ? twins.of(each) : each; };
  host(to).copy_(host(from));
}

}  // namespace rankcheck::virtual_gpus
