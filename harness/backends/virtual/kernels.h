// The virtual GPUs' entries in the dispatcher.
#pragma once

#include <torch/library.h>

namespace rankcheck::virtual_gpus {

/// A step of `install`: gives every ATen operator a kernel for the devices.
void register_kernels();

/// Kernels that only CUDA has, and that `torch.nn` calls on any accelerator.
void register_layers(torch::Library& aten);

}  // namespace rankcheck::virtual_gpus
