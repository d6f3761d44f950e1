// The c10d backend of the virtual GPUs: it takes and refuses what ProcessGroupNCCL does.
#pragma once

#include "harness/backends/rendezvous.h"

namespace rankcheck::virtual_gpus {

inline constexpr const char* kNoSparse =
    "NCCL does not support all_reduce with sparse tensors. Please use dense tensors instead.";

/// Collective.
c10::intrusive_ptr<c10d::Backend> connect_nccl_backend(const Rendezvous& rendezvous);

}  // namespace rankcheck::virtual_gpus
