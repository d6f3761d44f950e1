// Random numbers. As on CUDA, a generator's state is a seed and an offset, and each kernel advances
// the offset. DTensor relies on that: it gives each shard an offset of its own. The numbers are not
// Philox's: a kernel draws from a CPU generator that is seeded with the seed and the offset.
#pragma once

#include <ATen/core/Generator.h>

namespace rankcheck::virtual_gpus {

// These two are the poser's.

at::Generator new_generator(c10::Device device);

/// As on CUDA, it has an arbitrary seed at first. It is made on first use, so forked ranks differ.
const at::Generator& default_generator(c10::Device device);

/// The CPU generator for one kernel. Refuses any generator but a device's, as CUDA's kernels do.
at::Generator next_host_generator(const at::Generator& generator);

}  // namespace rankcheck::virtual_gpus
