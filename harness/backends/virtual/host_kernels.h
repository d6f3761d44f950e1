// Kernels on the host for what only CUDA's can do. The CPU's lack the operator, or one of its
// cases.
#pragma once

#include <span>

#include "harness/backends/virtual/host_call.h"

namespace rankcheck::virtual_gpus {

struct NamedKernel {
  const char* name;  ///< In ATen.
  HostKernel kernel;
};

std::span<const NamedKernel> host_kernels();
std::span<const NamedKernel> attention_kernels();

inline torch::jit::Stack pop_arguments(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  return torch::jit::pop(*stack, op.schema().arguments().size());
}

}  // namespace rankcheck::virtual_gpus
