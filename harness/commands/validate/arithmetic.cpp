#include <fmt/format.h>

#include <algorithm>

#include "harness/commands/validate/checks.h"
#include "harness/support/rank_set.h"
#include "harness/support/text.h"

namespace rankcheck::validate {
namespace {

constexpr const char* kSilentCorruption = "silent data corruption: take this device out of service";

/// One finding for each rank and kind, with a line for each workload.
class Charges {
 public:
  void add(const char* kind, int rank, const char* message, const std::string& line) {
    Finding& finding =
        findings_.try_emplace({rank, kind}, hardware_finding(kind, rank, message)).first->second;
    finding.detail += (finding.detail.empty() ? "" : "\n") + line;
  }

  [[nodiscard]] RankSet ranks() const {
    RankSet ranks;
    for (const auto& [key, finding] : findings_) ranks.insert(key.first);
    return ranks;
  }

  /// The ranks that are not `guilty` are in a dispute that nothing settles.
  void press(const Hardware& hardware, const RankSet& guilty, Assessment& assessment) {
    for (auto& [key, finding] : findings_) {
      if (guilty.contains(key.first)) {
        finding.likely = kSilentCorruption;
        assessment.blame(device_suspect(hardware, key.first), finding);
      } else {
        finding.likely = "one side is faulty; --like or more devices of this model can tell which";
        assessment.findings.push_back(finding);
      }
    }
  }

 private:
  std::map<std::pair<int, std::string>, Finding> findings_;
};

void check_alone(const ArithmeticFigures& own, Charges& charges) {
  const Answer& usual = *std::ranges::max_element(own.answers, {}, &Answer::runs);
  if (usual.runs < own.runs) {
    charges.add("unrepeatable", own.rank, "its device gave different results for the same work",
                fmt::format("{}: {} of {} runs differ from the rest", own.workload,
                            own.runs - usual.runs, own.runs));
  } else if (!usual.explained) {
    charges.add(
        "wrong-result", own.rank, "its device computes wrong results, the same each time",
        fmt::format("{}: relative error {:.1e} against the oracle", own.workload, usual.error));
  }
}

/// The devices that the oracle or their own repetitions have convicted have no vote. Returns those
/// that are outvoted.
RankSet check_agreement(const Hardware& hardware, Charges& charges) {
  const RankSet convicted = charges.ranks();
  std::map<std::pair<std::string, std::string>, std::map<std::string, RankSet>> ballots;
  for (const ArithmeticFigures& own : hardware.arithmetic) {
    if (convicted.contains(own.rank)) continue;
    auto& by_digest = ballots[{own.workload, arithmetic_class(hardware, own.rank)}];
    by_digest[own.answers.front().digest].insert(own.rank);
  }
  RankSet outvoted;
  for (const auto& [subject, by_digest] : ballots) {
    std::vector<RankSet> sides;
    sides.reserve(by_digest.size());
    for (const auto& [digest, ranks] : by_digest) sides.push_back(ranks);
    if (sides.size() == 1) continue;
    std::ranges::stable_sort(sides, std::greater(), &RankSet::size);
    const bool is_tie = sides[0].size() == sides[1].size();
    for (std::size_t side = is_tie ? 0 : 1; side < sides.size(); ++side) {
      const std::string line = fmt::format("{}: differs from {}, by no more than rounding explains",
                                           subject.first, describe_ranks(sides[side == 0 ? 1 : 0]));
      for (const int rank : sides[side]) {
        charges.add("disagreement", rank, "its device disagrees with others of its model", line);
        if (!is_tie) outvoted.insert(rank);
      }
    }
  }
  return outvoted;
}

void check_stragglers(const Hardware& hardware, Assessment& assessment) {
  for (const Device& device : hardware.devices) {
    std::vector<ArithmeticFigures> peers = hardware.arithmetic;
    std::erase_if(peers, [&](const ArithmeticFigures& each) {
      return each.rank == device.rank || hardware.devices[each.rank].model != device.model;
    });
    const std::optional<double> times = slowness(hardware, device.rank, peers);
    if (times <= margins_for(hardware).straggler) continue;
    Finding finding = hardware_finding(
        "straggler", device.rank,
        fmt::format("its device takes {:.2f} times as long as others of its model", *times));
    finding.likely = "throttling for heat or power, a lowered clock, or another job on the device";
    finding.expected = 1;
    finding.observed = times;
    finding.tolerance = margins_for(hardware).straggler - 1;
    assessment.blame(device_suspect(hardware, device.rank), finding);
  }
}

}  // namespace

std::string arithmetic_class(const Hardware& hardware, int rank) {
  std::string text = hardware.devices.at(rank).model;
  for (const auto& [name, value] : hardware.host_of(rank).facts) {
    if (name == "torch" || name == "cuda") text += fmt::format(", {} {}", name, value);
  }
  return text;
}

void gather_arithmetic(Hardware& hardware, const Records& records) {
  for (const RankRecord& record : records.ranks) {
    std::ranges::copy(record.arithmetic, std::back_inserter(hardware.arithmetic));
  }
}

void check_arithmetic(const Hardware& hardware, bool finished, Assessment& assessment) {
  for (const Device& device : hardware.devices) {
    const auto has_repeated = [&](const ArithmeticFigures& each) {
      return each.rank == device.rank && each.runs > 1;
    };
    if (finished && std::ranges::none_of(hardware.arithmetic, has_repeated)) {
      assessment.gaps.push_back(fmt::format("rank {} repeated no workload", device.rank));
    }
  }
  Charges charges;
  for (const ArithmeticFigures& own : hardware.arithmetic) check_alone(own, charges);
  RankSet guilty = charges.ranks();
  guilty.merge(check_agreement(hardware, charges));
  charges.press(hardware, guilty, assessment);
  if (finished && !hardware.shared_gpus) check_stragglers(hardware, assessment);
}

std::optional<double> slowness(const Hardware& hardware, int rank,
                               const std::vector<ArithmeticFigures>& yardstick) {
  std::vector<double> ratios;
  for (const ArithmeticFigures& own : hardware.arithmetic) {
    if (own.rank != rank || !own.timing) continue;
    std::vector<double> times;
    for (const ArithmeticFigures& other : yardstick) {
      if (other.workload == own.workload && other.timing) times.push_back(other.timing->median_s);
    }
    if (!times.empty()) ratios.push_back(own.timing->median_s / median(times));
  }
  return ratios.empty() ? std::nullopt : std::optional(median(ratios));
}

}  // namespace rankcheck::validate
