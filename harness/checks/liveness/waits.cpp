#include "harness/checks/liveness/waits.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace rankcheck {
namespace {

/// Empty if all members agree at `index`, also by having issued nothing.
std::vector<Wait> waits_at(const Sequences& members, std::size_t index) {
  std::map<int, std::string> issued;
  std::vector<int> absent;
  for (const auto& [rank, sequence] : members) {
    if (index < sequence.size()) {
      issued[rank] = signature(*sequence[index]);
    } else {
      absent.push_back(rank);
    }
  }
  std::vector<Wait> waits;
  for (const auto& [rank, own] : issued) {
    Wait wait{rank, static_cast<int>(index), members.at(rank)[index], absent, {}};
    for (const auto& [peer, other] : issued) {
      if (other != own) wait.differing.push_back(peer);
    }
    if (wait.absent.empty() && wait.differing.empty()) break;
    waits.push_back(std::move(wait));
  }
  return waits;
}

/// Leaves out those of a rank that has done other things since: it does not wait for them.
std::vector<Wait> unmatched_transfers(std::span<const Trace> traces) {
  const int world = static_cast<int>(traces.size());
  TransferMatcher<const Collective*> matcher(world);
  for (int rank = 0; rank < world; ++rank) {
    for (const Collective& call : traces[rank].collectives) {
      const std::optional<Transfer> transfer = transfer_of(call);
      if (transfer && !call.refused) matcher.add(rank, *transfer, &call);
    }
  }
  std::vector<Wait> waits;
  for (const auto& half : matcher.unmatched()) {
    waits.push_back({half.rank, half.index, half.call, {half.peer}, {}});
  }
  std::erase_if(waits, [&](const Wait& wait) {
    const Trace& trace = traces[wait.rank];
    return !trace.ends_in_collective || wait.collective->steps_done != std::ssize(trace.steps);
  });
  return waits;
}

}  // namespace

std::map<GroupKey, Sequences> sequences_by_group(std::span<const Trace> traces) {
  std::map<GroupKey, Sequences> groups;
  const int world = static_cast<int>(traces.size());
  for (int rank = 0; rank < world; ++rank) {
    for (const Collective& collective : traces[rank].collectives) {
      if (collective.refused || is_transfer(collective.operation)) continue;
      Sequences& members = groups[{collective.group, collective.members}];
      for (const int member : collective.members) {
        if (0 <= member && member < world) members.try_emplace(member);
      }
      // Where a smaller group's members are not listed, each becomes known by issuing something.
      if (members.empty() && collective.group_size == world) {
        for (int member = 0; member < world; ++member) members.try_emplace(member);
      }
      members[rank].push_back(&collective);
    }
  }
  return groups;
}

std::string signature(const Collective& collective) {
  const std::string& operation = collective.operation;
  // A gather's or scatter's other side exists on the root alone, and an all-gather's inputs and
  // an all-to-all's splits may be uneven.
  const bool by_outputs = operation.starts_with("all_gather") || operation == "scatter";
  std::vector<std::string> parts;
  for (const TensorData& operand : by_outputs ? collective.outputs : collective.inputs) {
    parts.push_back(operation.starts_with("all_to_all") ? operand.dtype : operand.description());
  }
  if (parts.size() > 1 && std::ranges::count(parts, parts.front()) == std::ssize(parts)) {
    parts = {fmt::format("{} x {}", parts.size(), parts.front())};
  }
  if (!collective.options.empty()) parts.push_back(collective.options);
  return fmt::format("{}({})", operation, fmt::join(parts, ", "));
}

std::vector<Wait> find_waits(std::span<const Trace> traces) {
  std::vector<Wait> all;
  for (const auto& [group, members] : sequences_by_group(traces)) {
    std::size_t longest = 0;
    for (const auto& [rank, sequence] : members) longest = std::max(longest, sequence.size());
    std::vector<Wait> waits;
    for (std::size_t index = 0; index < longest && waits.empty(); ++index) {
      waits = waits_at(members, index);
    }
    all.insert(all.end(), waits.begin(), waits.end());
  }
  std::ranges::move(unmatched_transfers(traces), std::back_inserter(all));
  return all;
}

std::set<int> find_deadlocked(std::span<const Wait> waits, std::set<int> stuck) {
  while (true) {
    const auto is_stuck = [&](int rank) { return stuck.contains(rank); };
    std::set<int> still_stuck;
    for (const Wait& wait : waits) {
      if (is_stuck(wait.rank) && std::ranges::any_of(wait.absent, is_stuck)) {
        still_stuck.insert(wait.rank);
      }
    }
    if (still_stuck == stuck) return stuck;
    stuck = std::move(still_stuck);
  }
}

}  // namespace rankcheck
