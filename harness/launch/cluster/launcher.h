// What torchrun, mpirun or srun tells the processes that it starts.
#pragma once

#include <optional>
#include <string>

#include "harness/launch/environment.h"

namespace rankcheck {

struct Launcher {
  std::string name;
  int rank = 0;
  int size = 1;
  bool on_one_machine = false;  ///< Then nothing needs to listen beyond loopback.
  std::string host;             ///< Rank 0's.
  int port = 0;
  /// Set if torchrun serves its own store on `port`: the key under which rank 0 publishes another.
  std::optional<std::string> store_key = {};
};

/// Nothing if no launcher started this process. Throws UsageError if the variables make no sense,
/// or do not say where rank 0 is.
std::optional<Launcher> find_launcher(const Variables& environment);

/// `find_launcher` on this process's environment. It then removes the launcher's variables, or a
/// trainer's framework would take its ranks from them and not from the case. Call it before any
/// thread starts.
std::optional<Launcher> take_launcher();

/// What torchrun gives a rank on one machine, as in its
/// elastic/agent/server/local_elastic_agent.py. There is no agent here, so rank 0 serves the store.
Variables torchrun_variables(int rank, int ranks, int port);

/// "gpu[07-09,12],login" gives "gpu07".
std::string first_host(std::string_view slurm_node_list);

}  // namespace rankcheck
