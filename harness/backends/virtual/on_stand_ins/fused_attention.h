#pragma once

#include <torch/library.h>

namespace rankcheck::virtual_gpus {

/// A step of `register_kernels`, for the stand-ins.
void register_fused_attention(torch::Library& aten);

}  // namespace rankcheck::virtual_gpus
