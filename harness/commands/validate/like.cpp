#include "harness/commands/validate/like.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/commands/validate/checks.h"
#include "harness/results/output_folder.h"
#include "harness/results/results_file.h"
#include "harness/support/text.h"
#include "harness/support/user_files.h"

namespace rankcheck::validate {
namespace {

/// Whether the figures can be used without further checks: ranks in range, times above zero.
bool is_sound(const Hardware& hardware) {
  const auto is_rank = [&](int rank) { return rank >= 0 && rank < hardware.ranks(); };
  const auto is_time = [](const std::optional<Timing>& timing) {
    return !timing || timing->median_s > 0;
  };
  const auto has_host = [&](const Device& device) {
    return std::ranges::count(hardware.hosts, device.host, &Host::name) == 1;
  };
  const auto is_link = [&](const LinkFigures& link) {
    return is_rank(link.from) && is_rank(link.to) && is_time(link.timing);
  };
  const auto is_work = [&](const ArithmeticFigures& each) {
    return is_rank(each.rank) && !each.answers.empty() && is_time(each.timing);
  };
  return is_rank(0) && std::ranges::all_of(hardware.devices, has_host) &&
         std::ranges::all_of(hardware.collectives, is_time, &CollectiveFigures::timing) &&
         std::ranges::all_of(hardware.links, is_link) &&
         std::ranges::all_of(hardware.arithmetic, is_work);
}

Accepted read_file_of_accepted(const fs::path& file) {
  refuse_unlikely_results(file);
  refuse_utf16(file);
  const Results results = read_results(file);
  const auto refuse = [&](std::string_view problem) {
    return UsageError(fmt::format("{} {}", file.string(), problem));
  };
  if (results.command != "validate") {
    throw refuse(fmt::format("has the results of `{}`, not of `validate`", results.command));
  }
  if (!results.complete || !std::ranges::all_of(results.shortfalls, is_withdrawal) ||
      std::ranges::any_of(results.cases, &CaseResult::went_wrong)) {
    throw refuse("is of a validation that did not pass, so its machine is no yardstick");
  }
  Accepted accepted{.file = file, .rankcheck = results.environment.rankcheck, .hardware = {}};
  try {
    results.hardware.get_to(accepted.hardware);
  } catch (const std::exception& error) {
    throw refuse(fmt::format("has damaged figures under \"hardware\": {}", error.what()));
  }
  if (!is_sound(accepted.hardware)) throw refuse("has damaged figures under \"hardware\"");
  return accepted;
}

/// As for peers, the best time here is held against the usual time there.
Finding slower_transfer(const std::string& what, double bytes, const Timing& own,
                        const Timing& accepted) {
  const double observed = rate(bytes, own.best_s);
  const double expected = rate(bytes, accepted.median_s);
  Finding finding = hardware_finding(
      "unlike-bandwidth", {},
      fmt::format("{} reaches {:.3g} GB/s at best, and {:.3g} on the accepted machine", what,
                  observed, expected));
  finding.expected = expected;
  finding.observed = observed;
  return finding;
}

/// At the largest size that both have timed.
void compare_collectives(const Hardware& hardware, const Hardware& accepted, Assessment& found) {
  for (const Operation operation : all_values<Operation>()) {
    std::map<std::int64_t, std::pair<Timing, Timing>> by_size;
    for (const CollectiveFigures& own : hardware.collectives) {
      if (own.operation != operation || !own.timing) continue;
      for (const CollectiveFigures& theirs : accepted.collectives) {
        if (theirs.operation == operation && theirs.bytes == own.bytes && theirs.timing) {
          by_size[own.bytes] = {*own.timing, *theirs.timing};
        }
      }
    }
    if (by_size.empty()) {
      found.gaps.push_back(fmt::format("--like has no time for {}", name_of(operation)));
      continue;
    }
    const auto& [bytes, timings] = *by_size.rbegin();
    if (timings.first.best_s <= margins_for(hardware).like * timings.second.median_s) continue;
    found.findings.push_back(slower_transfer(fmt::format("the busbw of {}", name_of(operation)),
                                             bytes * bus_factor(operation, hardware.ranks()),
                                             timings.first, timings.second));
  }
}

void compare_links(const Hardware& hardware, const Hardware& accepted, Assessment& found) {
  std::map<Pair, Timing> yardsticks;
  for (const LinkFigures& link : accepted.links) {
    if (link.bytes == hardware.links.at(0).bytes) yardsticks[{link.from, link.to}] = link.timing;
  }
  if (yardsticks.size() < hardware.links.size()) {
    found.gaps.emplace_back("--like does not have the times of all links");
    return;
  }
  std::vector<const LinkFigures*> slow;
  for (const LinkFigures& link : hardware.links) {
    const double limit_s = margins_for(hardware).like * yardsticks[{link.from, link.to}].median_s;
    if (link.timing.best_s > limit_s) slow.push_back(&link);
  }
  const auto finding_of = [&](const LinkFigures& link, std::size_t count) {
    Finding finding = slower_transfer(fmt::format("a copy from rank {} to {}", link.from, link.to),
                                      link.bytes, link.timing, yardsticks[{link.from, link.to}]);
    finding.detail = fmt::format("{} of {} links fall short", count, hardware.links.size());
    return finding;
  };
  if (slow.size() == hardware.links.size() && hardware.ranks() > 2) {
    found.findings.push_back(finding_of(*slow.front(), slow.size()));
    found.findings.back().likely = "a slower fabric, or a setting that keeps transfers off it";
    return;
  }
  for (const auto& [suspect, links] : pin_links(hardware, slow)) {
    found.blame(suspect, finding_of(*links.front(), links.size()));
  }
}

/// Returns false if the accepted machine has no device whose bits must be the same.
bool compare_answers(const Hardware& hardware, int rank, const Hardware& accepted,
                     Assessment& assessment) {
  std::map<std::string, std::string> digests;  // By workload.
  const std::string own_class = arithmetic_class(hardware, rank);
  for (const ArithmeticFigures& theirs : accepted.arithmetic) {
    if (arithmetic_class(accepted, theirs.rank) == own_class) {
      digests[theirs.workload] = theirs.answers.front().digest;
    }
  }
  std::vector<std::string> differing;
  for (const ArithmeticFigures& own : hardware.arithmetic) {
    const auto theirs = digests.find(own.workload);
    if (own.rank == rank && theirs != digests.end() &&
        std::ranges::count(own.answers, theirs->second, &Answer::digest) == 0) {
      differing.push_back(own.workload);
    }
  }
  if (!differing.empty()) {
    Finding finding = hardware_finding(
        "unlike-result", rank, "its device's results are not those of the accepted machine's");
    finding.detail = fmt::format("in {}", fmt::join(differing, ", "));
    assessment.blame(device_suspect(hardware, rank), finding);
  }
  return !digests.empty();
}

}  // namespace

Accepted read_accepted(const fs::path& path) {
  try {
    std::error_code ignored;
    return read_file_of_accepted(fs::is_directory(path, ignored) ? path / kResultsFile : path);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("--like: {}", error.what()));
  }
}

void require_comparable(const Accepted& accepted, Backend backend, int ranks,
                        const std::set<Stage>& stages) {
  const Hardware& theirs = accepted.hardware;
  const auto refuse = [&](const std::string& problem) {
    throw UsageError(fmt::format("--like: {} {}", accepted.file.string(), problem));
  };
  if (theirs.backend != backend || theirs.ranks() != ranks) {
    refuse(fmt::format("is of {} on {}, and this run has {} on {}",
                       count_of(theirs.ranks(), "rank"), name_of(theirs.backend), ranks,
                       name_of(backend)));
  }
  if (theirs.shared_gpus) refuse("is of ranks that shared GPUs, whose times mean nothing");
  const auto require = [&](Stage stage, bool is_there) {
    if (!stages.contains(stage) || is_there) return;
    refuse(fmt::format("lacks the stage {}; --stage can leave it out here too", name_of(stage)));
  };
  require(Stage::collectives, !theirs.collectives.empty());
  require(Stage::links, !theirs.links.empty());
  require(Stage::arithmetic, !theirs.arithmetic.empty());
}

void compare_bandwidth(Stage stage, const Hardware& hardware, const Accepted& accepted, bool busy,
                       Assessment& assessment) {
  if (hardware.hosts.size() != accepted.hardware.hosts.size()) {
    assessment.gaps.push_back(fmt::format("--like has its ranks on {}, and this run on {}",
                                          count_of(accepted.hardware.hosts.size(), "host"),
                                          hardware.hosts.size()));
    return;
  }
  Assessment found;
  (stage == Stage::links ? compare_links : compare_collectives)(hardware, accepted.hardware, found);
  std::ranges::copy(found.gaps, std::back_inserter(assessment.gaps));
  if (busy && !found.findings.empty()) {
    assessment.gaps.push_back(
        "the ranks had to wait for cores, so --like cannot tell whether the hardware is why " +
        found.findings.front().message);
    return;
  }
  std::ranges::copy(found.findings, std::back_inserter(assessment.findings));
  std::ranges::copy(found.suspects, std::back_inserter(assessment.suspects));
}

void compare_arithmetic(const Hardware& hardware, const Accepted& accepted,
                        const std::string& rankcheck, Assessment& assessment) {
  bool compared_bits = accepted.rankcheck == rankcheck;
  for (const Device& device : hardware.devices) {
    if (accepted.rankcheck == rankcheck &&
        !compare_answers(hardware, device.rank, accepted.hardware, assessment)) {
      compared_bits = false;
    }
    const auto times = slowness(hardware, device.rank, accepted.hardware.arithmetic);
    if (!times) {
      assessment.gaps.emplace_back("--like has no time for these workloads");
      return;
    }
    if (*times <= margins_for(hardware).like) continue;
    Finding finding = hardware_finding(
        "unlike-speed", device.rank,
        fmt::format("its device takes {:.2f} times as long as the accepted machine's", *times));
    finding.expected = 1;
    finding.observed = times;
    finding.tolerance = margins_for(hardware).like - 1;
    assessment.blame(device_suspect(hardware, device.rank), finding);
  }
  if (!compared_bits) {
    assessment.notes.push_back(fmt::format(
        "--like compared speeds, and not bits: the accepted machine had {}, and rankcheck {}",
        arithmetic_class(accepted.hardware, 0), accepted.rankcheck));
  }
}

}  // namespace rankcheck::validate
