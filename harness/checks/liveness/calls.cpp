#include "harness/checks/liveness/calls.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "harness/support/errors.h"

namespace rankcheck::watch {
namespace {

constexpr std::size_t kShownAround = 3;
constexpr std::size_t kMostDifferences = 64;
/// A mismatch may yet be retracted, so the calls after it are kept for many of the reader's turns.
constexpr std::size_t kMostAfterMismatch = 1024;

template <class Set>
Set only_in(const Set& first, const Set& second) {
  Set result;
  std::ranges::set_difference(first, second, std::inserter(result, result.end()));
  return result;
}

}  // namespace

void CallLog::add(int rank, const Call& call) {
  sources_.at(rank).insert(call.source);
  const std::vector<int> members = members_of(call);
  if (call.transfer) {
    if (const auto other = transfers_.add(rank, *call.transfer, call)) {
      ties_.add(rank, call, other->rank, other->call);
      ties_.add(other->rank, other->call, rank, call);
    }
    return;
  }
  if (members.size() < 2) return;

  Group& group = groups_[{call.group, members}];
  for (const int member : members) group.queues.try_emplace(member);
  std::deque<Call>& queue = group.queues[rank];
  if (!group.is_broken || queue.size() < kMostAfterMismatch) queue.push_back(call);
  settle(group);
}

void CallLog::retract(int rank, const Call& call) {
  if (call.transfer) transfers_.retract(rank, *call.transfer);
  const auto found = groups_.find({call.group, members_of(call)});
  if (call.transfer || found == groups_.end()) return;
  Group& group = found->second;
  std::deque<Call>& queue = group.queues.at(rank);
  if (!queue.empty()) {
    if (group.is_broken && queue.size() >= kMostAfterMismatch) return;
    queue.pop_back();
    group.is_broken = false;
    settle(group);  // It breaks again, if an earlier call was the cause.
    return;
  }
  // It has been taken for the other half of its peers' calls, which are open again.
  for (auto& [peer, own] : std::exchange(group.last_settled, {})) {
    if (peer != rank) group.queues[peer].push_front(std::move(own));
  }
  --group.settled;
  if (!group.last_signatures.empty()) group.last_signatures.pop_back();
}

std::vector<int> CallLog::members_of(const Call& call) const {
  const int ranks = static_cast<int>(sources_.size());
  std::vector<int> members = call.members;
  for (const int member : members) {
    if (member >= 0 && member < ranks) continue;
    throw HarnessError(fmt::format("a group of its {} ranks has a rank {}", ranks, member));
  }
  if (members.empty() && call.group_size == ranks) {
    members.resize(ranks);
    std::iota(members.begin(), members.end(), 0);
  }
  return members;
}

void CallLog::settle(Group& group) {
  const auto is_empty = [](const auto& entry) { return entry.second.empty(); };
  if (group.is_broken || std::ranges::any_of(group.queues, is_empty)) return;
  const int first_rank = group.queues.begin()->first;
  const std::string signature = group.queues.begin()->second.front().signature;
  findings_.judged.insert(Check::collectives);
  group.is_broken = std::ranges::any_of(
      group.queues, [&](const auto& entry) { return entry.second.front().signature != signature; });
  if (group.is_broken) return;

  for (const auto& [rank, queue] : group.queues) {
    check_order(group, first_rank, rank);
    if (!queue.front().exchange) continue;
    for (const auto& [peer, other] : group.queues)
      ties_.add(rank, queue.front(), peer, other.front());
  }
  for (auto& [rank, queue] : group.queues) {
    group.last_settled[rank] = std::move(queue.front());
    queue.pop_front();
  }
  ++group.settled;
  group.last_signatures.push_back(signature);
  if (group.last_signatures.size() > kShownAround) group.last_signatures.pop_front();
}

/// Ranks may well reach one collective from different lines, or with different variables. But if
/// each then comes to the line or the value that the other had, their calls have crossed.
void CallLog::check_order(Group& group, int first_rank, int rank) {
  const Call& first = group.queues[first_rank].front();
  const Call& own = group.queues[rank].front();
  if (own.operation != "all_reduce" && own.operation != "reduce" && own.labels.empty()) return;
  const auto marks = [](const Call& call) {
    Marks all(call.labels.begin(), call.labels.end());
    all.emplace("", std::hash<Source>()(call.source));
    return all;
  };
  const Difference now{.rank = rank,
                       .step = own.step,
                       .only_first = only_in(marks(first), marks(own)),
                       .only_own = only_in(marks(own), marks(first)),
                       .source = own.source,
                       .first_source = first.source};
  if (now.only_own.empty()) return;
  const auto meet = [](const Marks& a, const Marks& b) { return only_in(a, b).size() < a.size(); };
  std::erase_if(group.differences, [&](const Difference& each) { return each.step != now.step; });
  // In a longer permutation, the two halves of the crossing are at different calls.
  for (const Difference& earlier : group.differences) {
    const bool has_crossed = earlier.rank == rank && meet(earlier.only_first, now.only_own) &&
                             std::ranges::any_of(group.differences, [&](const Difference& each) {
                               return each.rank == rank && meet(each.only_own, now.only_first);
                             });
    if (!has_crossed) continue;
    const auto swapped = std::ranges::find_if(
        earlier.only_first, [&](const auto& mark) { return now.only_own.contains(mark); });
    findings_.note(
        {.check = Check::collectives,
         .kind = "order",
         .rank = rank,
         .step = now.step,
         .message =
             fmt::format("issues its calls of {} in another order than rank {}, so unrelated "
                         "values are combined",
                         own.signature, first_rank),
         .detail =
             swapped->first.empty()
                 ? fmt::format("its call at {} meets the one at {}", earlier.source.value_or("?"),
                               earlier.first_source.value_or("?"))
                 : fmt::format("the variable `{}` takes its values in another order",
                               swapped->first),
         .likely = "reduce in one order on all ranks: sort the keys, and never loop over a set",
         .source = earlier.source});
  }
  if (group.differences.size() < kMostDifferences) group.differences.push_back(now);
}

std::vector<CallLog::Knot> CallLog::knots() const {
  std::vector<Knot> knots;
  for (const auto& [key, group] : groups_) {
    Knot knot;
    knot.index = knot.lineup.mismatch = group.settled;
    knot.lineup.first = group.settled - static_cast<int>(group.last_signatures.size());
    for (const auto& [rank, queue] : group.queues) {
      knot.lineup.ranks.push_back(rank);
      auto& column = knot.lineup.calls.emplace_back(group.last_signatures.begin(),
                                                    group.last_signatures.end());
      for (std::size_t i = 0; i < std::min(queue.size(), kShownAround + 1); ++i) {
        column.push_back(queue[i].signature);
      }
      if (queue.empty()) {
        knot.absent.push_back(rank);
        continue;
      }
      knot.issued.emplace(rank, queue.front());
      knot.is_mismatch |= queue.front().signature != knot.issued.begin()->second.signature;
    }
    if (!knot.issued.empty()) knots.push_back(std::move(knot));
  }
  return knots;
}

std::optional<Call> CallLog::open_transfer(int rank) const {
  std::optional<Call> latest;
  for (auto& half : transfers_.unmatched()) {
    if (half.rank == rank && (!latest || latest->step <= half.call.step))
      latest = std::move(half.call);
  }
  return latest;
}

bool CallLog::is_own_line(int rank, const Source& source) const {
  const auto has_it = [&](const std::set<Source>& sources) { return sources.contains(source); };
  return has_it(sources_.at(rank)) && std::ranges::count_if(sources_, has_it) == 1;
}

}  // namespace rankcheck::watch
