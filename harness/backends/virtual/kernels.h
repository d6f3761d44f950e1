// The virtual GPUs' entries in the dispatcher.
#pragma once

#include <torch/library.h>

#include "harness/backends/virtual/host_call.h"

namespace rankcheck::virtual_gpus {

/// A step of `install`: gives every ATen operator a kernel for the devices.
void register_kernels();

/// A kernel for the devices, which runs that one on the host.
torch::CppFunction launching(HostKernel kernel);

/// For the stand-ins: if an operator outside ATen also runs on the CPU, it does so for CUDA.
void replace_extensions_kernel(const std::string& name, const std::string& overload);

/// Kernels that only CUDA has, and that `torch.nn` calls on any accelerator.
void register_layers(torch::Library& aten);

}  // namespace rankcheck::virtual_gpus
