#include "harness/checks/liveness/transfers.h"

namespace rankcheck {

std::optional<TransferMatcher::Route> TransferMatcher::route_of(int rank, const GroupKey& group,
                                                                const Collective& call) {
  const std::vector<int>& members = group.second;
  if (!call.peer || *call.peer < 0 || *call.peer >= std::ssize(members)) return std::nullopt;
  const int peer = members[*call.peer];
  return call.operation == "send" ? Route{group, rank, peer, call.tag}
                                  : Route{group, peer, rank, call.tag};
}

std::optional<TransferMatcher::Half> TransferMatcher::add(int rank, const GroupKey& group,
                                                          const Collective& call) {
  const auto is_untraceable = [&](const Route& route) {
    return untraceable_.contains({route.group, route.receiver});
  };
  const std::optional<Route> route = route_of(rank, group, call);
  if (!route) {  // From now on, nothing tells which send a receive of this rank has taken.
    untraceable_.emplace(group, rank);
    std::erase_if(queues_, [&](const auto& entry) { return is_untraceable(entry.first); });
  }
  if (!route || is_untraceable(*route)) return std::nullopt;
  auto& [open, matched] = queues_[*route];
  if (open.empty() || open.front().call.operation == call.operation) {
    const int index = matched + static_cast<int>(open.size());
    open.push_back({rank, group.second[*call.peer], index, call});
    return std::nullopt;
  }
  Half other = std::move(open.front());
  open.pop_front();
  ++matched;
  return other;
}

void TransferMatcher::retract(int rank, const GroupKey& group, const Collective& call) {
  const std::optional<Route> route = route_of(rank, group, call);
  if (!route || !queues_.contains(*route)) return;
  std::deque<Half>& open = queues_.at(*route).open;
  if (!open.empty() && open.back().call.operation == call.operation) open.pop_back();
}

std::vector<TransferMatcher::Half> TransferMatcher::unmatched() const {
  std::vector<Half> halves;
  for (const auto& [route, queue] : queues_) {
    if (!queue.open.empty()) halves.push_back(queue.open.front());
  }
  return halves;
}

}  // namespace rankcheck
