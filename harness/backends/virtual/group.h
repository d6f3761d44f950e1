// The virtual GPUs' process group, around the backend of nccl_backend.h.
#pragma once

#include "harness/backends/rendezvous.h"

namespace rankcheck::virtual_gpus {

/// A step of `install`: what c10d expects of any accelerator.
void register_group_support();

/// Collective.
GroupPtr connect(const Rendezvous& rendezvous);

}  // namespace rankcheck::virtual_gpus
