#include "harness/checks/liveness/matching.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

namespace rankcheck {
namespace {

constexpr std::size_t kShownBefore = 6;
constexpr std::size_t kShownAfter = 3;
/// A rank may yet take back a call that does not match, so this many later calls are kept.
constexpr std::size_t kMostAfterMismatch = 1024;

}  // namespace

std::vector<int> Wait::differing_from(int rank) const {
  const std::string own = issued.at(rank).signature();
  std::vector<int> ranks;
  for (const auto& [peer, call] : issued) {
    if (call.signature() != own) ranks.push_back(peer);
  }
  return ranks;
}

GroupKey CollectiveMatcher::group_of(const Collective& call) const {
  std::vector<int> members = call.members;
  if (std::ranges::any_of(members, [&](int rank) { return rank < 0 || rank >= ranks_; })) {
    members.clear();
  } else if (members.empty() && call.group_size == ranks_) {
    members.resize(ranks_);
    std::iota(members.begin(), members.end(), 0);
  }
  return {call.group, members};
}

std::vector<CallsByRank> CollectiveMatcher::add(int rank, const Collective& call) {
  const GroupKey key = group_of(call);
  std::vector<CallsByRank> matches;
  if (call.is_transfer()) {
    const std::optional<TransferMatcher::Half> other = transfers_.add(rank, key, call);
    if (other) matches.push_back({{rank, call}, {other->rank, other->call}});
  } else if (key.second.size() > 1) {
    Group& group = groups_[key];
    for (const int member : key.second) group.queues.try_emplace(member);
    std::deque<Collective>& queue = group.queues[rank];
    if (!group.is_broken || queue.size() < kMostAfterMismatch) queue.push_back(call);
    while (group.match_next()) matches.push_back(group.last_match);
  }
  return matches;
}

void CollectiveMatcher::retract(int rank, const Collective& call) {
  const GroupKey key = group_of(call);
  if (call.is_transfer()) return transfers_.retract(rank, key, call);
  if (!groups_.contains(key)) return;
  Group& group = groups_.at(key);
  std::deque<Collective>& queue = group.queues.at(rank);
  if (queue.empty()) {  // The call was already matched with its peers' calls, so those are
                        // unmatched again.
    for (auto& [peer, own] : std::exchange(group.last_match, {})) {
      if (peer != rank) group.queues[peer].push_front(std::move(own));
    }
    --group.matched;
    if (!group.last_signatures.empty()) group.last_signatures.pop_back();
  } else if (!group.is_broken || queue.size() < kMostAfterMismatch) {
    queue.pop_back();
    group.is_broken &=
        !queue.empty();  // The group is whole again, unless an earlier call broke it.
  }
}

bool CollectiveMatcher::Group::match_next() {
  const auto all_queues = std::views::values(queues);
  if (is_broken || std::ranges::any_of(all_queues, &std::deque<Collective>::empty)) return false;
  const std::string signature = all_queues.front().front().signature();
  is_broken = std::ranges::any_of(
      all_queues, [&](const auto& queue) { return queue.front().signature() != signature; });
  if (is_broken) return false;
  for (auto& [rank, queue] : queues) {
    last_match[rank] = std::move(queue.front());
    queue.pop_front();
  }
  ++matched;
  last_signatures.push_back(signature);
  if (last_signatures.size() > kShownBefore) last_signatures.pop_front();
  return true;
}

Wait CollectiveMatcher::Group::wait() const {
  Wait wait{.index = matched};
  Lineup& lineup = wait.lineup.emplace();
  lineup.mismatch = matched;
  lineup.first = matched - static_cast<int>(last_signatures.size());
  for (const auto& [rank, queue] : queues) {
    lineup.ranks.push_back(rank);
    auto& column = lineup.calls.emplace_back(last_signatures.begin(), last_signatures.end());
    for (const Collective& call : std::views::take(queue, kShownAfter + 1)) {
      column.push_back(call.signature());
    }
    if (queue.empty()) {
      wait.absent.push_back(rank);
    } else {
      wait.issued.emplace(rank, queue.front());
    }
  }
  return wait;
}

std::vector<Wait> CollectiveMatcher::waits() const {
  std::vector<Wait> waits;
  for (const auto& [key, group] : groups_) {
    if (Wait wait = group.wait(); !wait.issued.empty()) waits.push_back(std::move(wait));
  }
  for (const auto& [rank, peer, index, call] : transfers_.unmatched()) {
    waits.push_back({.index = index, .issued = {{rank, call}}, .absent = {peer}});
  }
  return waits;
}

}  // namespace rankcheck
