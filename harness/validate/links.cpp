#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "harness/catalog/rank_set.h"
#include "harness/support/text.h"
#include "harness/validate/checks.h"

namespace rankcheck::validate {
namespace {

using Links = std::vector<const LinkFigures*>;

/// Enough for all the links of a host with this many ranks.
constexpr std::size_t kRetimedPairsPerRank = 8;

/// Holds a link's best time against the usual time of its sort: within a host, or between hosts.
/// Load on the machine raises a usual time far more than a best one, so it can hide a slow link
/// and hardly make one.
class Yardstick {
 public:
  explicit Yardstick(const Hardware& hardware) : hardware_(hardware) {
    for (const bool crosses : {false, true}) {
      std::vector<double> times;
      for (const LinkFigures& link : hardware.links) {
        if (hardware.crosses_hosts(link) == crosses) times.push_back(link.timing.median_s);
      }
      if (!times.empty()) usual_s_.at(crosses ? 1 : 0) = median(times);
    }
  }

  [[nodiscard]] double usual_s(const LinkFigures& link) const {
    return usual_s_.at(hardware_.crosses_hosts(link) ? 1 : 0);
  }
  [[nodiscard]] double slowness(const LinkFigures& link) const {
    return link.timing.best_s / usual_s(link);
  }

  /// The slowest first.
  [[nodiscard]] Links slow_links() const {
    Links slow;
    for (const LinkFigures& link : hardware_.links) {
      if (!hardware_.shared_gpus && slowness(link) > margins_for(hardware_).link) {
        slow.push_back(&link);
      }
    }
    std::ranges::sort(slow, std::greater(), [&](const auto* link) { return slowness(*link); });
    return slow;
  }

 private:
  const Hardware& hardware_;
  std::array<double, 2> usual_s_{};
};

/// "copies from ranks 0, 1 to rank 3"
std::string describe_copies(const Links& links) {
  RankSet from;
  RankSet to;
  for (const LinkFigures* link : links) {
    from.insert(link->from);
    to.insert(link->to);
  }
  if (from == to) return "copies between " + describe_ranks(from);
  return fmt::format("copies from {} to {}", describe_ranks(from), describe_ranks(to));
}

std::optional<int> rank_of(const Suspect& suspect) {
  return suspect.part == Part::device ? std::optional(suspect.ranks.front()) : std::nullopt;
}

std::string likely_cause(const Suspect& suspect) {
  if (suspect.part == Part::link) return "the link itself: both ends do well with other ranks";
  if (suspect.part == Part::host) return "the network card or cable of " + suspect.name;
  return "the device, its slot or its network card: it fails with several ranks";
}

void check_copies(const Hardware& hardware, Assessment& assessment) {
  Links corrupt;
  for (const LinkFigures& link : hardware.links) {
    if (link.tally.wrong > 0) corrupt.push_back(&link);
  }
  for (const auto& [suspect, links] : pin_links(hardware, corrupt)) {
    Tally total;
    for (const LinkFigures* link : links) add(total, link->tally);
    Finding finding =
        hardware_finding(kind_of(total), rank_of(suspect),
                         fmt::format("{} {} had {}", total.checks, describe_copies(links),
                                     count_of(total.wrong, "wrong element")));
    finding.detail = "first: " + total.first_wrong.value_or("");
    if (hardware.ranks() > 2) finding.likely = likely_cause(suspect);
    finding.expected = 0;
    finding.observed = total.wrong;
    assessment.blame(suspect, finding);
  }
}

/// Where every device of the hosts concerned has equally many slow links within its host, they are
/// built that way: some pairs have NVLink or a switch in common, and some do not.
bool is_topology(const Hardware& hardware, const Links& slow) {
  std::vector<int> counts(hardware.ranks());
  for (const LinkFigures* link : slow) ++counts[link->to];
  const auto is_even = [&](const LinkFigures* link) {
    const std::vector<int>& ranks = hardware.host_of(link->to).ranks;
    return !hardware.crosses_hosts(*link) && ranks.size() > 2 &&
           std::ranges::all_of(ranks, [&](int rank) { return counts[rank] == counts[link->to]; });
  };
  return std::ranges::all_of(slow, is_even);
}

void check_speeds(const Hardware& hardware, Assessment& assessment) {
  const Yardstick yardstick(hardware);
  Links slow = yardstick.slow_links();
  std::erase_if(slow, [](const LinkFigures* link) { return !link->alone_s; });
  Links within = slow;
  std::erase_if(within, [&](const LinkFigures* link) { return hardware.crosses_hosts(*link); });
  if (!within.empty() && is_topology(hardware, within)) {
    assessment.notes.emplace_back(
        "every device has equally many slow links, which is taken for the host's design; --like "
        "can tell whether it is");
    std::erase_if(slow, [&](const LinkFigures* link) { return !hardware.crosses_hosts(*link); });
  }
  for (const auto& [suspect, links] : pin_links(hardware, slow)) {
    const LinkFigures& worst = *links.front();
    Finding finding =
        hardware_finding("slow-link", rank_of(suspect),
                         fmt::format("{} take {:.1f} times as long as is usual here",
                                     describe_copies(links), yardstick.slowness(worst)));
    finding.expected = rate(worst.bytes, yardstick.usual_s(worst));
    finding.observed = worst.bandwidth;
    finding.detail = fmt::format("at best {:.3g} GB/s, even with no other traffic, against {:.3g}",
                                 *finding.observed, *finding.expected);
    if (hardware.ranks() > 2) finding.likely = likely_cause(suspect);
    assessment.blame(suspect, finding);
  }
}

}  // namespace

void gather_links(Hardware& hardware, const Records& records) {
  for (const RankRecord& record : records.ranks) {
    hardware.links.insert(hardware.links.end(), record.links.begin(), record.links.end());
  }
  for (LinkFigures& link : hardware.links) link.bandwidth = rate(link.bytes, link.timing.best_s);
  std::ranges::sort(hardware.links, {}, [](const auto& link) { return Pair(link.from, link.to); });
}

std::vector<Pair> pairs_that_seem_slow(const Hardware& hardware) {
  std::vector<Pair> pairs;
  for (const LinkFigures* link : Yardstick(hardware).slow_links()) {
    const Pair pair = std::minmax(link->from, link->to);
    if (std::ranges::count(pairs, pair) == 0) pairs.push_back(pair);
  }
  pairs.resize(std::min(pairs.size(), kRetimedPairsPerRank * hardware.devices.size()));
  return pairs;
}

void gather_links_alone(Hardware& hardware, const Records& records) {
  for (LinkFigures& link : hardware.links) {
    for (const LinkFigures& again : records.ranks.at(link.to).links) {
      if (again.from != link.from) continue;
      add(link.tally, again.tally);
      link.alone_s = again.timing.best_s;
      link.timing.best_s = std::min(link.timing.best_s, again.timing.best_s);
      link.bandwidth = rate(link.bytes, link.timing.best_s);
    }
  }
}

void check_links(const Hardware& hardware, Assessment& assessment) {
  const auto ranks = std::ssize(hardware.devices);
  const auto checked = std::ranges::count_if(
      hardware.links, [](const LinkFigures& link) { return link.tally.checks > 0; });
  if (checked < ranks * (ranks - 1) && assessment.findings.empty()) {
    assessment.gaps.push_back(
        fmt::format("only {} of {} links carried a copy", checked, ranks * (ranks - 1)));
  }
  check_copies(hardware, assessment);
  check_speeds(hardware, assessment);
}

}  // namespace rankcheck::validate
