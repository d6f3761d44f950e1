#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/commands/validate/checks.h"
#include "harness/support/text.h"

namespace rankcheck::validate {
namespace {

std::optional<Finding> find_wrong_elements(const RankRecord& record) {
  Tally total;
  std::vector<std::string_view> operations;
  std::string first;
  for (const CollectiveFigures& figures : record.collectives) {
    add(total, figures.tally);
    if (figures.tally.wrong == 0) continue;
    const std::string_view name = name_of(figures.operation);
    if (std::ranges::count(operations, name) == 0) operations.push_back(name);
    if (first.empty()) first = fmt::format("{} of {}", name, figures.dtype);
  }
  if (total.wrong == 0) return std::nullopt;
  Finding finding =
      hardware_finding(kind_of(total), record.end.rank,
                       fmt::format("got {} from {}", count_of(total.wrong, "wrong element"),
                                   fmt::join(operations, ", ")));
  finding.detail = fmt::format("first in {}: {}", first, total.first_wrong.value_or(""));
  finding.expected = 0;
  finding.observed = total.wrong;
  return finding;
}

}  // namespace

double bus_factor(Operation operation, int ranks) {
  if (operation == Operation::broadcast || operation == Operation::send_receive) return 1;
  const double others = (ranks - 1.0) / ranks;
  return operation == Operation::all_reduce ? 2 * others : others;
}

void gather_collectives(Hardware& hardware, const Records& records) {
  const int ranks = hardware.ranks();
  std::map<std::tuple<Operation, bool, std::string, std::int64_t>, CollectiveFigures> merged;
  for (const RankRecord& record : records.ranks) {
    for (const CollectiveFigures& own : record.collectives) {
      CollectiveFigures& all =
          merged
              .try_emplace({own.operation, own.timing.has_value(), own.dtype, own.bytes},
                           CollectiveFigures{own.operation, own.dtype, own.bytes})
              .first->second;
      add(all.tally, own.tally);
      if (!own.timing || !records.finished()) continue;
      if (!all.timing) all.timing = Timing{.tries = own.timing->tries};
      all.timing->best_s += own.timing->best_s / ranks;
      all.timing->median_s += own.timing->median_s / ranks;
    }
  }
  for (auto& [work, figures] : merged) {
    if (figures.timing) {
      figures.algbw = rate(figures.bytes, figures.timing->median_s);
      figures.busbw = *figures.algbw * bus_factor(figures.operation, ranks);
    }
    hardware.collectives.push_back(figures);
  }
}

void check_collectives(const Hardware& hardware, const Records& records, Assessment& assessment) {
  std::vector<Finding> findings;
  for (const RankRecord& record : records.ranks) {
    if (const auto finding = find_wrong_elements(record)) findings.push_back(*finding);
    std::set<Operation> checked;
    for (const CollectiveFigures& figures : record.collectives) {
      if (figures.tally.checks > 0) checked.insert(figures.operation);
    }
    if (records.finished() && checked.size() < Names<Operation>::names.size()) {
      assessment.gaps.push_back(fmt::format("rank {} left collectives out", record.end.rank));
    }
  }
  if (findings.size() == 1) {
    findings[0].likely = "this rank's device, or a link into it";
    assessment.blame(device_suspect(hardware, *findings[0].rank), findings[0]);
    return;
  }
  for (Finding& finding : findings) {
    finding.likely = "one bad device or link, whose errors the collectives pass on";
    assessment.findings.push_back(finding);
  }
}

}  // namespace rankcheck::validate
