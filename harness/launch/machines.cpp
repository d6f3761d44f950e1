#include "harness/launch/machines.h"

#include <algorithm>

namespace rankcheck {

LocalMachine::Servers::iterator LocalMachine::find_or_start(const TrainerCommand& trainer,
                                                            Backend backend) {
  const auto found = std::ranges::find_if(servers_, [&](const Entry& entry) {
    return entry.trainer == trainer && entry.backend == backend;
  });
  if (found != servers_.end()) return found;
  return servers_.insert(
      servers_.end(), {trainer, backend, std::make_unique<RankServer>(trainer, backend, timeout_)});
}

void LocalMachine::prepare(const TrainerCommand& trainer, Backend backend) {
  find_or_start(trainer, backend);
}

Greeting LocalMachine::open(const TrainerCommand& trainer, Backend backend) {
  const auto previous = std::exchange(current_, find_or_start(trainer, backend));
  if (previous && previous != current_ && (*previous)->server->is_spent())
    servers_.erase(*previous);
  return server().greeting();
}

void LocalMachine::reset() {
  if (current_) servers_.erase(*std::exchange(current_, std::nullopt));
}

std::vector<RankHost*> LocalMachine::start(LaunchSpec spec) {
  const int processes = spec.job.processes();
  for (int rank = 0; rank < processes; ++rank) {
    spec.places.push_back({.rank = rank, .local_rank = rank, .local_processes = processes});
  }
  server().start(spec);
  return {&server()};
}

}  // namespace rankcheck
