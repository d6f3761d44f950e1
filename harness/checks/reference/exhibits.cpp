#include "harness/findings/exhibits.h"

#include <algorithm>

#include "harness/checks/liveness/waits.h"

namespace rankcheck {

std::optional<Lineup> line_up(std::span<const Trace> traces) {
  constexpr int kRowsBefore = 6;
  constexpr int kRowsAfter = 3;
  const std::vector<Wait> waits = find_waits(traces);
  if (waits.empty() || is_transfer(waits.front().collective->operation)) return std::nullopt;
  const Wait& wait = waits.front();

  Lineup lineup{std::max(wait.index - kRowsBefore, 0), wait.index, {}, {}};
  const auto groups = sequences_by_group(traces);
  for (const auto& [rank, calls] : groups.at({wait.collective->group, wait.collective->members})) {
    lineup.ranks.push_back(rank);
    std::vector<std::string>& column = lineup.calls.emplace_back();
    for (int row = lineup.first; row <= wait.index + kRowsAfter && row < std::ssize(calls); ++row) {
      column.push_back(signature(*calls[row]));
    }
  }
  return lineup;
}

}  // namespace rankcheck
