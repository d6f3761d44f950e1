#include "harness/backends/cuda/nccl_setup.h"

#include <torch/csrc/distributed/c10d/NCCLUtils.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "harness/backends/cuda/environment.h"
#include "harness/backends/gpus.h"
#include "harness/launch/sockets.h"

namespace rankcheck {
namespace {

/// Across machines the site's own NCCL settings choose the network, as they do for its real jobs.
void stay_on_loopback() {
  set_variable("NCCL_SOCKET_IFNAME", "=lo");
  set_variable("NCCL_NET", "Socket");
  set_variable("NCCL_IB_DISABLE", "1");
}

/// A hang must last until the harness's deadline, which says who waits for whom. The watchdog has
/// the group's longer timeout; the monitor that watches the watchdog has one of its own.
void leave_hangs_to_the_harness() {
  set_variable("TORCH_NCCL_ENABLE_MONITORING", "0");
  set_variable("TORCH_NCCL_DUMP_ON_TIMEOUT", "0");
}

}  // namespace

std::string nccl_version() { return c10d::getNcclVersion(); }

void let_nccl_share_gpus(int rank) {
  set_variable("NCCL_HOSTID", "rankcheck-" + std::to_string(rank));
  set_variable("NCCL_NET", "Socket");
  set_variable("NCCL_IB_DISABLE", "1");
  set_variable("NCCL_P2P_DISABLE", "1");
  set_variable("NCCL_SHM_DISABLE", "1");
  set_variable("NCCL_NVLS_ENABLE", "0");
  set_variable("NCCL_MNNVL_ENABLE", "0");
}

GroupPtr connect_nccl(const Rendezvous& rendezvous) {
  if (is_loopback(rendezvous.address)) stay_on_loopback();
  leave_hangs_to_the_harness();
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = rendezvous.timeout;
  auto group =
      c10::make_intrusive<c10d::ProcessGroup>(rendezvous.store, rendezvous.rank, rendezvous.size);
  group->setBackend(c10::kCUDA, c10d::ProcessGroup::NCCL,
                    c10::make_intrusive<c10d::ProcessGroupNCCL>(rendezvous.store, rendezvous.rank,
                                                                rendezvous.size, options));
  group->setDefaultBackend(c10d::ProcessGroup::NCCL);
  return group;
}

}  // namespace rankcheck
