// Real GPUs. The build defines these in cuda/ if it has a CUDA torch and NCCL, else in no_cuda/.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/backends/rendezvous.h"

namespace rankcheck {

/// Whether this build has torch's NCCL process group.
bool is_built_with_nccl();

/// Initialises CUDA.
BackendStatus inspect_gpus();

/// Picks this process's GPUs, and makes their arithmetic repeatable. Call it before any other use
/// of CUDA or NCCL, which read their settings once.
std::vector<c10::Device> open_gpus(const Seat& seat);

struct GpuFacts {
  std::string model;
  std::string bus_id;  ///< As the kernel's log and `lspci` give it.
  std::int64_t memory_bytes = 0;
  std::vector<int> peer_access;  ///< The other GPUs whose memory it can address.
};

GpuFacts describe_gpu(c10::Device gpu);

/// Collective. Before torch 2.15, NCCL itself connects only at the group's first collective.
GroupPtr connect_nccl(const Rendezvous& rendezvous);

}  // namespace rankcheck
