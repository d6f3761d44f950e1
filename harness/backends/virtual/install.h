// Virtual GPUs: host memory under a device's label, the CPU's kernels, and CUDA's rules.
#pragma once

namespace rankcheck::virtual_gpus {

/// Teaches LibTorch the devices. Call it before any other use of LibTorch; a second call does
/// nothing. It starts no thread, so the process can still fork. There is one device until
/// `set_device_count`.
void install();

}  // namespace rankcheck::virtual_gpus
