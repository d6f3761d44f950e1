#include "harness/checks/exhibits.h"

#include <algorithm>

#include "harness/trace/waits.h"

namespace rankcheck {

std::optional<Lineup> line_up(std::span<const Trace> traces) {
  constexpr int kRowsBefore = 6;
  constexpr int kRowsAfter = 3;
  const std::vector<Wait> waits = find_waits(traces);
  if (waits.empty()) return std::nullopt;
  const Wait& wait = waits.front();

  Lineup lineup{std::max(wait.index - kRowsBefore, 0), wait.index, {}, {}};
  for (int rank = 0; rank < std::ssize(traces); ++rank) {
    std::vector<std::string> calls;
    int index = 0;
    for (const Collective& call : traces[rank].collectives) {
      const bool is_transfer = call.operation == "send" || call.operation == "recv";
      if (call.group != wait.collective->group || call.refused || is_transfer) continue;
      if (index >= lineup.first && index <= wait.index + kRowsAfter)
        calls.push_back(signature(call));
      ++index;
    }
    if (index == 0 && std::ranges::count(wait.absent, rank) == 0) continue;  // It is no member.
    lineup.ranks.push_back(rank);
    lineup.calls.push_back(std::move(calls));
  }
  return lineup;
}

}  // namespace rankcheck
