// What a launcher's ranks 1 and up do: each runs one rank of every launch, as rank 0 directs.
//
//   leader: {"open": {"trainer": N, "backend": B}}     agent: {"greeting": Greeting}
//   leader: the case's files, {"start": LaunchSpec}   agent: the rank's files, {"end": RankEnd}
//   leader: {"alive": true}, now and then in a launch
//   leader: {"release": true}, for the agent's server
//   leader: {"stop": true}                             agent: the rest of them, {"stopped": true}
//   leader: {"reset": true}                            agent: {"was_reset": true}
//   leader: {"exit": STATUS}
//
// In place of any answer, an agent may send {"error": MESSAGE}; the leader then resets it.
#pragma once

#include <vector>

#include "harness/launch/rank_server.h"

namespace rankcheck {

/// Returns the run's exit status. The leader names a trainer by its index in `trainers`, which each
/// process derives from its own arguments: no command line comes over the network, and rankcheck
/// may be installed in another place on each machine.
int serve_leader(Channel leader, const std::vector<TrainerCommand>& trainers, Seconds timeout);

}  // namespace rankcheck
