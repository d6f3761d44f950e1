// Torch has two NCCL process groups: the classic one, and since 2.14 `nccl2`. This picks the one
// that `init_process_group("nccl")` makes. That is `nccl2` since 2.15, and 2.16 has no other.
#pragma once

#include <torch/csrc/distributed/c10d/NCCLUtils.hpp>

#include "harness/backends/torch_release.h"

#if !__has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>) || \
    (__has_include(<torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>) && \
     RANKCHECK_TORCH_RELEASE >= 215)
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>

namespace rankcheck {
using NcclGroup = c10d::nccl2::ProcessGroupNCCL;
inline constexpr bool kIsNccl2 = true;
}  // namespace rankcheck
#else
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

namespace rankcheck {
using NcclGroup = c10d::ProcessGroupNCCL;
inline constexpr bool kIsNccl2 = false;
}  // namespace rankcheck
#endif
