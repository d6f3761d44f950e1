// Pairs each send with its receive, for `run` and `watch` alike.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "harness/trace/trace.h"

namespace rankcheck {

/// A name and the members, since groups with no rank in common may have the same name.
using GroupKey = std::pair<std::string, std::vector<int>>;

/// A send or a receive, which involves one peer and not the whole group.
bool is_transfer(std::string_view operation);

struct Transfer {
  GroupKey group;
  int group_size = 0;
  bool is_send = false;
  std::optional<int> member = {};  ///< The peer's place in the group. Nothing for any source.
  std::string tag = {};

  /// As a global rank. Nothing for a receive from any source, or if the members are not known.
  [[nodiscard]] std::optional<int> peer(int world) const;
};

/// Nothing for a collective of the whole group.
std::optional<Transfer> transfer_of(const Collective& call);

/// Transfers with the same group, sender, receiver and tag match in the order of their calls.
/// `Call` is whatever the user of this class wants back.
template <class Call>
class TransferMatcher {
 public:
  struct Half {
    int rank = 0;
    int peer = 0;
    int index = 0;  ///< Among the transfers that go the same way.
    Call call;
  };

  explicit TransferMatcher(int world) : world_(world) {}

  /// Returns the other half, if that has come.
  std::optional<Half> add(int rank, const Transfer& transfer, Call call) {
    const std::optional<Route> route = route_of(rank, transfer);
    if (!route) {  // From now on, nothing tells which send a receive of this rank has taken.
      untraceable_.emplace(transfer.group, rank);
      std::erase_if(queues_, [&](const auto& entry) { return is_untraceable(entry.first); });
    }
    if (!route || is_untraceable(*route)) return std::nullopt;
    Queue& queue = queues_[*route];
    if (queue.open.empty() || queue.has_sends == transfer.is_send) {
      const int peer = transfer.is_send ? route->receiver : route->sender;
      const int index = queue.matched + static_cast<int>(queue.open.size());
      queue.open.push_back({rank, peer, index, std::move(call)});
      queue.has_sends = transfer.is_send;
      return std::nullopt;
    }
    Half other = std::move(queue.open.front());
    queue.open.pop_front();
    ++queue.matched;
    return other;
  }

  /// Takes back the rank's last call, unless it has been matched.
  void retract(int rank, const Transfer& transfer) {
    const std::optional<Route> route = route_of(rank, transfer);
    const auto found = route ? queues_.find(*route) : queues_.end();
    if (found == queues_.end() || found->second.open.empty()) return;
    if (found->second.has_sends == transfer.is_send) found->second.open.pop_back();
  }

  /// For each way, the first transfer that lacks its other half.
  [[nodiscard]] std::vector<Half> unmatched() const {
    std::vector<Half> halves;
    for (const auto& [route, queue] : queues_) {
      if (!queue.open.empty()) halves.push_back(queue.open.front());
    }
    return halves;
  }

 private:
  struct Route {
    GroupKey group;
    int sender = 0;
    int receiver = 0;
    std::string tag;

    auto operator<=>(const Route&) const = default;
  };

  struct Queue {
    std::deque<Half> open;
    bool has_sends = false;  ///< Otherwise, receives.
    int matched = 0;
  };

  [[nodiscard]] std::optional<Route> route_of(int rank, const Transfer& transfer) const {
    const std::optional<int> peer = transfer.peer(world_);
    if (!peer) return std::nullopt;
    return transfer.is_send ? Route{transfer.group, rank, *peer, transfer.tag}
                            : Route{transfer.group, *peer, rank, transfer.tag};
  }

  [[nodiscard]] bool is_untraceable(const Route& route) const {
    return untraceable_.contains({route.group, route.receiver});
  }

  int world_;
  std::map<Route, Queue> queues_;
  std::set<std::pair<GroupKey, int>> untraceable_;  ///< By receiver.
};

}  // namespace rankcheck
