// The leader's side of a run under a launcher. Rank r of every launch runs under its rank r.
#pragma once

#include <deque>
#include <vector>

#include "harness/launch/cluster/remote_host.h"
#include "harness/launch/cluster/rendezvous.h"
#include "harness/launch/machines.h"

namespace rankcheck {

class Cluster final : public Machines {
 public:
  /// `trainers` is as for `serve_leader`. The agents are awaited at the first use, by when the run
  /// has results in which to record their absence.
  Cluster(Launcher launcher, std::vector<TrainerCommand> trainers, Seconds timeout);

  /// Rank 0's greeting, held to what every machine can do.
  Greeting open(const TrainerCommand& trainer, Backend backend) override;
  std::vector<RankHost*> start(LaunchSpec spec) override;
  void reset() override;

  /// Lets every agent exit with this status.
  void dismiss(int status);

 private:
  void gather_once();
  [[nodiscard]] Greeting combine(const std::vector<Greeting>& greetings) const;

  Launcher launcher_;
  Seconds timeout_;
  bool tried_to_gather_ = false;
  std::vector<TrainerCommand> trainers_;
  std::vector<Member> members_;
  std::deque<RemoteHost> agents_;
  LocalMachine local_;
};

/// Where the launcher's first `processes` ranks sit on their machines.
std::vector<Place> seat_members(const std::vector<Member>& members, int processes);

}  // namespace rankcheck
