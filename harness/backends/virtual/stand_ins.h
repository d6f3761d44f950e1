// There are two emulations. A CUDA build of torch runs its own CUDA code on stand-ins for NVIDIA's
// libraries (../stand_ins). A CPU-only torch has no such code, and there the poser takes its place.
// Both run the CPU's kernels.
#pragma once

#include <c10/core/Allocator.h>

#include "harness/backends/stand_ins/interface.h"

namespace rankcheck::virtual_gpus {

/// Whether the loaded torch is a CUDA build. It does not touch CUDA.
bool torch_has_cuda();

/// Null unless this process has loaded the stand-ins.
stand_ins::Gpus* find_stand_ins();

/// Throws if it has not.
stand_ins::Gpus& gpus();

/// torch's own allocator, by way of which the stand-ins learn when memory changes hands.
c10::Allocator& observed_allocator();

/// While it lasts, this thread's work on the stand-ins neither makes a race nor hides one.
class Unobserved {
 public:
  Unobserved();
  Unobserved(const Unobserved&) = delete;
  Unobserved& operator=(const Unobserved&) = delete;
  ~Unobserved();
};

}  // namespace rankcheck::virtual_gpus
