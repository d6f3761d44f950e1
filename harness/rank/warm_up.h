// Work that a rank server does once, so that its ranks inherit the result.
#pragma once

namespace rankcheck {

/// Runs the CPU kernels that the models need, since each sets itself up on its first call: it loads
/// a library, examines the processor or generates code. While LibTorch is held to one thread it
/// starts no other. It draws no random number and does not touch CUDA.
void warm_up_kernels();

}  // namespace rankcheck
