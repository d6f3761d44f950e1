#include "harness/checks/streams/streams.h"

#include <gmock/gmock.h>

#include "harness/checks/streams/deadlocks.h"

namespace rankcheck {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

GpuCall call_at(int line, const char* library = "torch/optim/adam.py", const char* function = "") {
  return {.name = "aten::add",
          .frames = {{std::string("/lib/site-packages/") + library, 7, function}, {"t.py", line}}};
}

GpuReports with_races(std::vector<GpuRace> races) {
  return {.races = std::move(races), .peak_bytes = {{0, {{1, 1 << 21}}}}};
}

TEST(Races, BetweenTheSameTwoLinesAreOneFinding) {
  Judgement judgement;
  judge_streams(with_races({{call_at(1), call_at(2)},
                            {call_at(2), call_at(1, "torch/nn/linear.py")},
                            {call_at(1), call_at(3)}}),
                {}, judgement);
  ASSERT_THAT(judgement.findings, SizeIs(2));
  EXPECT_EQ(judgement.findings[0].source, "t.py:2");
  EXPECT_THAT(judgement.findings[0].detail, HasSubstr("at t.py:1, in torch/optim/adam.py:7"));
}

TEST(Races, OfAFrameworksOwnAreOnlyANote) {
  const GpuCall own = call_at(1, "lightning/pytorch/strategies/ddp.py", "_setup_model");
  Judgement judgement;
  EXPECT_THAT(judge_streams(with_races({{own, call_at(2)}}), {}, judgement),
              Contains(HasSubstr("a known race is left out: Lightning")));
  judge_streams(with_races({{call_at(2), own}}), {}, judgement);
  EXPECT_THAT(judgement.findings, IsEmpty());
}

TEST(Races, OfAnIgnoredKindHideNoOtherOnTheirLines) {
  GpuCall freed = call_at(1);
  freed.is_freed = true;
  Judgement judgement;
  judge_streams(with_races({{freed, call_at(2)}, {call_at(1), call_at(2)}}),
                {"streams/reused-too-early"}, judgement);
  EXPECT_THAT(judgement.findings, SizeIs(1));
}

TEST(Refusals, NameTheSwitchThatAvoidsThem) {
  const GpuReports reports{.refusals = {{"the kernel of fused_adam.so", call_at(4)}}};
  EXPECT_THAT(find_unsupported(reports).value(), testing::ContainsRegex("at t.py:4.*torch_adam"));
}

TEST(JobDeadlocks, NeedEveryRankToWaitOrToHaveExited) {
  const GpuStall on_gpu{.is_on_gpu = true};
  const auto count = [](const std::vector<GpuRank>& ranks) {
    return find_deadlocks(ranks, [](int pid) { return pid > 0; }).size();
  };
  EXPECT_EQ(count({{1, "a", 0, 2, on_gpu}, {2, "a", 1, 2, GpuStall()}}), 1);
  EXPECT_EQ(count({{1, "a", 0, 2, on_gpu}, {-2, "a", 1, 2}}), 1);
  EXPECT_EQ(count({{1, "a", 0, 2, on_gpu}, {2, "a", 1, 2}}), 0);
  EXPECT_EQ(count({{1, "a", 0, 2, on_gpu}, {2, "b", 1, 2, on_gpu}}), 0);
  EXPECT_EQ(count({{1, "a", 0, 2, GpuStall()}, {2, "a", 1, 2, GpuStall()}}), 0);
  // Rank 1 of the second job has yet to come.
  EXPECT_EQ(count({{-1, "a", 0, 2}, {-2, "a", 1, 2}, {3, "a", 0, 2, on_gpu}}), 0);
}

}  // namespace
}  // namespace rankcheck
