#include "harness/checks/comparison/resume.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/comparison/items.h"
#include "harness/checks/comparison/resumed_rank.h"
#include "harness/support/text.h"

namespace rankcheck::compare {
namespace {

/// What the two runs with one seed disagree on, when they come to the checkpoint.
std::optional<std::string> first_unrepeated(const ResumeRuns& runs) {
  for (std::size_t rank = 0; rank < runs.interrupted.size(); ++rank) {
    if (runs.uninterrupted[rank].updates.empty()) return "the number of steps";
    const Update& first = runs.interrupted[rank].updates.front();
    const Update& second = runs.uninterrupted[rank].updates.front();
    for (const auto list : {&Update::weights, &Update::buffers, &Update::gradients}) {
      for (const Mismatch& each : mismatches_by_name(first.*list, second.*list)) {
        if (!each.expected->is_used || each.observed == nullptr) continue;
        return fmt::format("{}{} at step {} on rank {}", each.expected->name,
                           list == &Update::gradients ? "'s gradient" : "", first.step, rank);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Answer judge_resume(const ResumeRuns& runs) {
  Answer answer;
  if (const std::optional<std::string> what = first_unrepeated(runs)) {
    answer.findings.cannot_tell(
        Check::resume,
        fmt::format(
            "the script does not repeat itself, so a restart has nothing to agree with: two "
            "runs from the start differ in {}. Take its seeds from no clock, set "
            "PYTHONHASHSEED, and on GPUs call torch.use_deterministic_algorithms(True)",
            *what));
    return answer;
  }
  std::vector<ResumedRank> ranks;
  ranks.reserve(runs.resumed.size());
  for (int rank = 0; rank < std::ssize(runs.resumed); ++rank) {
    ranks.emplace_back(runs, rank, answer.findings).judge_exactly();
  }
  // If one rank's weights or inputs differ, so do all ranks' gradients. That is no further finding.
  const auto on_all_ranks = [&](auto holds) { return std::ranges::all_of(ranks, holds); };
  if (on_all_ranks(&ResumedRank::starts_alike)) {
    for (ResumedRank& rank : ranks) rank.judge_first_pass();
  }
  int identical = 0;
  while (on_all_ranks([&](const ResumedRank& rank) { return rank.has_same_weights(identical); })) {
    ++identical;
  }
  for (ResumedRank& rank : ranks) {
    if (answer.findings.empty()) rank.judge_within_rounding(identical, answer.notes);
  }
  answer.findings.judge(Check::resume);
  const std::vector<Update>& updates = runs.uninterrupted.front().updates;
  answer.notes.push_back(
      fmt::format("restarted from the checkpoint before step {}, and compared {}",
                  updates.front().step, count_of(updates.size(), "update")));
  return answer;
}

bool has_saved_weights(const Restarts& interrupted, const Restarts& resumed) {
  return std::ranges::equal(interrupted, resumed, [](const Restart& saved, const Restart& own) {
    const auto is_used = [](const Mismatch& each) { return each.expected->is_used; };
    return !own.updates.empty() &&
           std::ranges::none_of(
               mismatches_by_name(saved.updates.front().weights, own.updates.front().weights),
               is_used);
  });
}

}  // namespace rankcheck::compare
