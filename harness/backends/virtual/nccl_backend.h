// The c10d backend of the virtual GPUs: it takes and refuses what ProcessGroupNCCL does.
#pragma once

#include "harness/backends/rendezvous.h"

namespace rankcheck::virtual_gpus {

/// Collective.
c10::intrusive_ptr<c10d::Backend> connect_nccl_backend(const Rendezvous& rendezvous);

}  // namespace rankcheck::virtual_gpus
