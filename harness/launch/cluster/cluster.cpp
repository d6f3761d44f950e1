#include "harness/launch/cluster/cluster.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/support/text.h"

namespace rankcheck {

std::vector<Place> seat_members(const std::vector<Member>& members, int processes) {
  std::map<std::string, int> seated;
  std::vector<Place> places(processes);
  for (int rank = 0; rank < processes; ++rank) {
    places[rank] = {.rank = rank, .local_rank = seated[members.at(rank).machine]++};
  }
  for (Place& place : places) place.local_processes = seated[members[place.rank].machine];
  return places;
}

Cluster::Cluster(Launcher launcher, std::vector<TrainerCommand> trainers, Seconds timeout)
    : launcher_(std::move(launcher)),
      timeout_(timeout),
      trainers_(std::move(trainers)),
      local_(timeout) {}

void Cluster::gather_once() {
  if (std::exchange(tried_to_gather_, true)) return;
  Gathering gathering = gather_agents(launcher_, trainers_.at(0).python, join_limit(timeout_));
  members_ = std::move(gathering.members);
  for (Channel& agent : gathering.agents) agents_.emplace_back(std::move(agent), timeout_);
}

Greeting Cluster::open(const TrainerCommand& trainer, Backend backend) {
  gather_once();
  const auto index = std::ranges::find(trainers_, trainer) - trainers_.begin();
  for (RemoteHost& agent : agents_) agent.request_greeting(index, backend);
  std::vector<Greeting> greetings{local_.open(trainer, backend)};
  for (RemoteHost& agent : agents_) greetings.push_back(agent.await_greeting());
  return combine(greetings);
}

Greeting Cluster::combine(const std::vector<Greeting>& greetings) const {
  Greeting all = greetings.front();
  const int size = static_cast<int>(members_.size());
  const std::vector<Place> places = seat_members(members_, size);
  for (const Place& place : places) {
    const Greeting& own = greetings[place.rank];
    const std::string& host = members_[place.rank].host;
    if (!own.absent) all.present_somewhere = true;
    if (own.absent && !all.absent) all.absent = fmt::format("on {}, {}", host, *own.absent);
    for (const auto& [name, value] : own.facts) {
      if (all.facts[name] != value) all.facts[fmt::format("{} on {}", name, host)] = value;
    }
  }
  if (all.gpus) {
    const auto lacks_gpu = [&](const Place& place) {
      return place.local_rank >= greetings[place.rank].gpus.value_or(0);
    };
    all.ranks_with_gpus =
        static_cast<int>(std::ranges::find_if(places, lacks_gpu) - places.begin());
  }
  all.facts["launcher"] =
      fmt::format("{}, {} on {}", launcher_.name, count_of(size, "rank"),
                  count_of(std::ranges::count(places, 0, &Place::local_rank), "machine"));
  return all;
}

std::vector<RankHost*> Cluster::start(LaunchSpec spec) {
  std::vector<RankHost*> hosts;
  const int processes = spec.job.processes();
  for (const Place& place : seat_members(members_, processes)) {
    RankHost* host = &local_.server();
    if (place.rank > 0) host = &agents_[place.rank - 1];
    spec.places = {place};
    if (processes > 1) {
      spec.address = members_[place.rank].address;
      spec.store_address = members_.front().address;
    }
    spec.store_port = host->start(spec);
    hosts.push_back(host);
  }
  return hosts;
}

void Cluster::reset() {
  local_.reset();
  for (RemoteHost& agent : agents_) agent.reset();
}

void Cluster::dismiss(int status) {
  local_.reset();
  try {
    gather_once();  // Bad input ends a run before it has used its agents.
  } catch (const std::exception&) {
    return;  // They then give up in their own time.
  }
  for (RemoteHost& agent : agents_) agent.dismiss(status);
}

}  // namespace rankcheck
