#include "harness/backends/nccl_variables.h"

#include "harness/launch/sockets.h"

namespace rankcheck {

std::map<std::string, std::string> nccl_variables(const Seat& seat, int gpus) {
  // A hang must last until the harness's deadline, which says who waits for whom. The watchdog has
  // the group's longer timeout; the monitor that watches the watchdog has one of its own.
  std::map<std::string, std::string> variables = {{"TORCH_NCCL_ENABLE_MONITORING", "0"},
                                                  {"TORCH_NCCL_DUMP_ON_TIMEOUT", "0"},
                                                  {"TORCH_FR_DUMP_ON_TIMEOUT", "0"}};
  // Before it aborts on a network error, the watchdog waits for a dump even if there is to be none:
  // a minute by default, by when the error would count as a hang.
  variables.insert({{"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "100"},
                    {"TORCH_FR_WAIT_TIMEOUT_DUMP_MILSEC", "100"}});

  // Each process picks its network alone, and cannot tell whether another machine is short of GPUs.
  const bool shares_here = seat.local_processes * seat.replicas > gpus;
  const bool may_share_elsewhere = seat.share_gpus && seat.processes > seat.local_processes;
  if (shares_here || may_share_elsewhere) {
    variables.insert({{"NCCL_NVLS_ENABLE", "0"}, {"NCCL_MNNVL_ENABLE", "0"}});
  }
  // Otherwise the site's own settings choose the network, as they do for its real jobs.
  if (shares_here || may_share_elsewhere || is_loopback(seat.address)) {
    variables.insert({{"NCCL_NET", "Socket"}, {"NCCL_IB_DISABLE", "1"}});
  }
  if (is_loopback(seat.address)) variables.emplace("NCCL_SOCKET_IFNAME", "=lo");

  // NCCL refuses two ranks with the same host and GPU, so each rank claims a host of its own.
  if (shares_here) {
    variables.insert({{"NCCL_HOSTID", "rankcheck-" + std::to_string(seat.rank)},
                      {"NCCL_P2P_DISABLE", "1"},
                      {"NCCL_SHM_DISABLE", "1"}});
  }
  return variables;
}

}  // namespace rankcheck
