#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "harness/commands/validate/checks.h"
#include "harness/support/rank_set.h"
#include "harness/support/text.h"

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
      std::vector<double>& usual_s = usual_s_.at(crosses ? 1 : 0);
      usual_s.assign(hardware.ranks(), median_without(crosses, {}));
      // Among three parts, the links of a bad one are the majority.
      const auto hold_against_the_rest = [&](const std::vector<int>& part) {
        const double rest_s = median_without(crosses, part);
        for (const int rank : part) usual_s[rank] = std::min(usual_s[rank], rest_s);
      };
      for (const Host& host : hardware.hosts) hold_against_the_rest(host.ranks);
      for (int rank = 0; rank < hardware.ranks() && !crosses; ++rank) hold_against_the_rest({rank});
    }
  }

  [[nodiscard]] double usual_s(const LinkFigures& link) const {
    const std::vector<double>& by_rank = usual_s_.at(hardware_.crosses_hosts(link) ? 1 : 0);
    return std::min(by_rank.at(link.from), by_rank.at(link.to));
  }
  [[nodiscard]] double slowness(const LinkFigures& link) const {
    return link.timing.best_s / usual_s(link);
  }

  /// The slowest first. It leaves out those that are slow by the hosts' design.
  [[nodiscard]] Links slow_links() const {
    Links slow = slower_than(margins_for(hardware_).link);
    for (const LinkFigures* link : slow_by_design()) std::erase(slow, link);
    return slow;
  }

  /// Where every device of all like hosts has some slower links within its host, they are built
  /// that way: some pairs have NVLink or a switch in common, and some do not. The margin here is
  /// narrower, or noise would put only some of a tier beyond it.
  [[nodiscard]] Links slow_by_design() const {
    std::vector<Links> slower(hardware_.ranks());
    for (const LinkFigures* link : slower_than(std::sqrt(margins_for(hardware_).link))) {
      if (!hardware_.crosses_hosts(*link)) slower[link->to].push_back(link);
    }
    std::map<std::size_t, std::size_t> fewest;  // By a host's number of ranks.
    for (int rank = 0; rank < hardware_.ranks(); ++rank) {
      const std::size_t ranks = hardware_.host_of(rank).ranks.size();
      const bool has_a_fast_one = slower[rank].size() + 1 < ranks;
      std::size_t& count = fewest.try_emplace(ranks, ranks).first->second;
      count = std::min(count, has_a_fast_one ? slower[rank].size() : 0);
    }
    Links designed;
    for (int rank = 0; rank < hardware_.ranks(); ++rank) {
      const std::size_t count = fewest.at(hardware_.host_of(rank).ranks.size());
      std::ranges::copy(std::span(slower[rank]).last(count), std::back_inserter(designed));
    }
    return designed;
  }

 private:
  /// Of the links of one sort that touch none of `ranks`. Infinite if there is none.
  [[nodiscard]] double median_without(bool crosses, const std::vector<int>& ranks) const {
    std::vector<double> times;
    for (const LinkFigures& link : hardware_.links) {
      const bool touches =
          std::ranges::count(ranks, link.from) + std::ranges::count(ranks, link.to) > 0;
      if (hardware_.crosses_hosts(link) == crosses && !touches)
        times.push_back(link.timing.median_s);
    }
    return times.empty() ? HUGE_VAL : median(times);
  }

  [[nodiscard]] Links slower_than(double margin) const {
    Links slow;
    for (const LinkFigures& link : hardware_.links) {
      if (!hardware_.shared_gpus && slowness(link) > margin) slow.push_back(&link);
    }
    std::ranges::sort(slow, std::greater(), [&](const auto* link) { return slowness(*link); });
    return slow;
  }

  const Hardware& hardware_;
  std::array<std::vector<double>, 2> usual_s_;  ///< By sort, and by the rank at either end.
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

void check_speeds(const Hardware& hardware, Assessment& assessment) {
  const Yardstick yardstick(hardware);
  Links slow = yardstick.slow_links();
  std::erase_if(slow, [](const LinkFigures* link) { return !link->alone_s; });
  if (!yardstick.slow_by_design().empty()) {
    assessment.notes.emplace_back(
        "every device has some slower links, which is taken for the host's design; --like can tell "
        "whether it is");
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
