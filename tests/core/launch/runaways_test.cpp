#include "harness/launch/runaways.h"

#include <gmock/gmock.h>

#include "harness/job/limits.h"
#include "harness/trace/excess.h"
#include "tests/core/checks/reference/toy.h"

namespace rankcheck {
namespace {

constexpr std::int64_t kGiB = 1 << 30;

using Culprit = std::pair<int, Excess>;
constexpr Culprit kNone = {0, Excess::none};

Culprit culprit(const std::vector<Usage>& ranks, std::int64_t spare_memory = 8 * kGiB) {
  const std::optional<RankEnd> end = find_runaway(ranks, kGiB, spare_memory);
  return end ? Culprit(end->rank, excess_of(*end)) : kNone;
}

TEST(Runaway, IsARankBeyondAnyOneLimit) {
  const Usage at_limits{.rank = 0, .trace = kGiB, .written = 5 * kGiB, .memory = 4 * kGiB};
  EXPECT_EQ(culprit({at_limits, at_limits}), kNone);
  EXPECT_EQ(culprit({at_limits, {.rank = 1, .trace = kGiB + 1}}), Culprit(1, Excess::trace));
  EXPECT_EQ(culprit({at_limits, {.rank = 1, .written = 5 * kGiB}}), Culprit(1, Excess::writing));
  EXPECT_EQ(culprit({at_limits, {.rank = 1, .memory = 5 * kGiB}}), Culprit(1, Excess::memory));
}

TEST(Runaway, IsTheLargestRankIfTogetherTheyExhaustTheMachine) {
  EXPECT_EQ(culprit({{.rank = 0, .memory = 2 * kGiB}, {.rank = 1, .memory = 3 * kGiB}}, kGiB / 2),
            Culprit(1, Excess::last_memory));
  EXPECT_EQ(culprit({{.rank = 0, .memory = kGiB}, {.rank = 1, .memory = kGiB}}, 0), kNone);
}

TEST(Runaway, HasAnAllowanceThatGrowsWithTheJob) {
  Job job;
  const std::int64_t usual = trace_allowance(job);
  job.epochs = kMaxSteps / job.steps_per_epoch();
  EXPECT_GT(trace_allowance(job), 100 * usual);
}

TEST(Runaway, FailsCompletionWhateverElseItsTraceSays) {
  Evidence evidence = sound_run();
  evidence.launches[0].outcome.ends[1] = runaway_end(1, Excess::writing);
  evidence.launches[0].traces[1].damage = "line 9";
  EXPECT_THAT(run_check(check_completion, evidence), Finds("runaway", 1, 4));
}

}  // namespace
}  // namespace rankcheck
