#include "harness/checks/reference/axes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// By rank, the bytes of the whole tensor as that rank and the holders of its other shards have it.
using Versions = std::map<int, std::string_view>;

Versions versions_of(const Finding& finding, const Launch& launch, Compared compared) {
  Versions versions;
  for (int rank = 0; rank < launch.processes(); ++rank) {
    const ParameterStep* held = launch.traces[rank].steps[*finding.step].find(*finding.tensor);
    if (held == nullptr || held->is_borrowed) continue;
    if (compared == Compared::weights) {
      versions[rank] = held->after.bytes();
    } else if (held->gradient) {
      versions[rank] = held->gradient->bytes();
    }
  }
  return versions;
}

/// Such as "ranks 0, 2" and "ranks 1, 3".
std::vector<std::string> ranks_that_agree(const Versions& versions) {
  std::map<std::string_view, std::vector<int>> by_value;
  for (const auto& [rank, bytes] : versions) by_value[bytes].push_back(rank);
  std::map<int, std::string> by_lowest;
  for (const auto& [bytes, ranks] : by_value) by_lowest[ranks.front()] = name_ranks(ranks);
  const auto names = std::views::values(by_lowest);
  return {names.begin(), names.end()};
}

bool differ_along(const Axis& axis, const Versions& versions) {
  for (const auto& [rank, bytes] : versions) {
    for (int place = 1; place + (rank / axis.stride % axis.size) < axis.size; ++place) {
      const auto peer = versions.find(rank + (place * axis.stride));
      if (peer != versions.end() && peer->second != bytes) return true;
    }
  }
  return false;
}

}  // namespace

std::vector<Axis> axes_of(const Job& job) {
  const ParallelSpec& layout = job.parallel.value();
  const int within_replica = layout.tensor * layout.context;
  return {{"tensor-parallel", layout.tensor, 1},
          {"context-parallel", layout.context, layout.tensor},
          {"data-parallel", job.data_ranks(), within_replica},
          {"pipeline-parallel", layout.pipeline, within_replica * job.data_ranks()},
          {"expert-parallel", layout.expert, within_replica}};
}

void locate_in_mesh(Finding& finding, const Launch& launch, Compared compared) {
  if (!finding.tensor) return;
  const Versions versions = versions_of(finding, launch, compared);
  if (versions.empty()) return;
  if (!versions.contains(*finding.rank)) finding.rank = versions.begin()->first;
  const std::vector<std::string> groups = ranks_that_agree(versions);
  if (groups.size() == 1) return;

  if (compared == Compared::weights) {
    finding.message = fmt::format("the copies of {} differ after the update", *finding.tensor);
  }
  finding.detail += fmt::format("{}there is one value on {}", finding.detail.empty() ? "" : "\n",
                                fmt::join(groups, ", and another on "));
  std::vector<Axis> axes = axes_of(launch.job);
  axes.pop_back();  // Ranks that differ in their experts differ in their data too.
  std::vector<std::string> names;
  for (const Axis& axis : axes) {
    if (differ_along(axis, versions)) names.push_back(axis.name);
  }
  if (!finding.likely.empty() || names.empty()) return;
  finding.likely = fmt::format("the {} ranks do not sum a gradient, or do not clip it alike",
                               fmt::join(names, " and the "));
}

}  // namespace rankcheck
