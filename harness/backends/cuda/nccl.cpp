#include <c10/cuda/CUDAFunctions.h>

#include "harness/backends/cuda/nccl_group.h"
#include "harness/backends/gpus.h"

namespace rankcheck {

bool is_built_with_nccl() { return true; }

GroupPtr connect_nccl(const Rendezvous& rendezvous) {
  const auto options = NcclGroup::Options::create();
  options->timeout = rendezvous.timeout;
  auto group =
      c10::make_intrusive<c10d::ProcessGroup>(rendezvous.store, rendezvous.rank, rendezvous.size);
  // nccl2 connects in `setBackend`. Unbound, it would guess a GPU from the rank, which is wrong on
  // the second machine of a launch that leaves GPUs unused.
  if (kIsNccl2) group->setBoundDeviceId(c10::Device(c10::kCUDA, c10::cuda::current_device()));
  group->setBackend(
      c10::kCUDA, c10d::ProcessGroup::NCCL,
      c10::make_intrusive<NcclGroup>(rendezvous.store, rendezvous.rank, rendezvous.size, options));
  group->setDefaultBackend(c10d::ProcessGroup::NCCL);
  return group;
}

}  // namespace rankcheck
