// How a launcher's processes find each other. Rank 0 leads the run, and the others are its agents.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "harness/launch/channel.h"
#include "harness/launch/cluster/launcher.h"
#include "harness/launch/parts.h"

namespace rankcheck {

/// One of the launcher's processes.
struct Member {
  std::string host;
  std::string machine;  ///< The same for members that share GPUs.
  std::string address;  ///< Where the others reach it.
};

struct Gathering {
  std::vector<Member> members;  ///< By rank.
  std::vector<Channel> agents;  ///< Of ranks 1 and up.
};

inline Seconds join_limit(Seconds timeout) { return std::max(timeout, Seconds(60)); }

// Under torchrun, both ask its store, with the torch of `python`.

/// For rank 0. Throws HarnessError, naming the absent, unless all have joined within `limit`.
Gathering gather_agents(const Launcher& launcher, const NamedPython& python, Seconds limit);

/// For the other ranks.
Channel join_leader(const Launcher& launcher, const NamedPython& python, Seconds limit);

}  // namespace rankcheck
