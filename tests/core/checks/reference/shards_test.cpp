#include "harness/checks/reference/shards.h"

#include "harness/checks/reference/checkpoint_files.h"
#include "tests/core/checks/reference/toy.h"

namespace rankcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Ranks that have each taken one step on a piece of a 2 x 3 parameter.
class Pieces : public testing::Test {
 protected:
  void add(const Values& values, const Shape& shape, const Shape& offsets,
           const std::vector<int>& holders) {
    TensorData piece = floats(values);
    piece.shape = shape;
    piece.shard = ShardPlace{{2, 3}, offsets, holders};
    Trace& trace = traces.emplace_back();
    trace.devices = {"cpu"};
    trace.steps.push_back(
        {.micro_batches = {},
         .parameters = {
             {"w", piece, piece, piece, {}, {{"exp_avg", piece}, {"step", scalar(1)}}}}});
  }

  ParameterStep& parameter(int rank) { return traces.at(rank).steps.at(0).parameters.at(0); }

  std::string defect() {
    return assemble_shards(traces, 1).value_or(Finding{.message = "none"}).message;
  }

  std::vector<Trace> traces;
};

TEST_F(Pieces, OfRowsMakeTheWholeOnEveryRankEvenOneWithNone) {
  add({1, 2, 3}, {1, 3}, {0, 0}, {0, 1, 2});
  add({4, 5, 6}, {1, 3}, {1, 0}, {0, 1, 2});
  add({}, {0, 3}, {2, 0}, {0, 1, 2});
  parameter(2).gradient.reset();
  parameter(2).state_after.clear();
  EXPECT_EQ(defect(), "none");
  for (const int rank : {0, 1, 2}) {
    EXPECT_THAT(parameter(rank).before.shape, ElementsAre(2, 3));
    EXPECT_THAT(parameter(rank).gradient->values(), ElementsAre(1, 2, 3, 4, 5, 6));
    EXPECT_THAT(parameter(rank).state_after.at("exp_avg").values(), ElementsAre(1, 2, 3, 4, 5, 6));
    EXPECT_THAT(parameter(rank).state_after.at("step").values(), ElementsAre(1));
  }
}

TEST_F(Pieces, OfColumnsDoToo) {
  add({1, 2, 4, 5}, {2, 2}, {0, 0}, {0, 1});
  add({3, 6}, {2, 1}, {0, 2}, {0, 1});
  EXPECT_EQ(defect(), "none");
  EXPECT_THAT(parameter(1).after.values(), ElementsAre(1, 2, 3, 4, 5, 6));

  const TensorData left = floats({1, 2, 4, 5});
  const TensorData right = floats({3, 6});
  EXPECT_EQ(first_absent_tensor({{"0", left.bytes()}, {"1", right.bytes()}}, traces[0].steps[0], 2),
            std::nullopt);
  EXPECT_EQ(first_absent_tensor({{"0", left.bytes()}}, traces[0].steps[0], 2), "w");
}

TEST_F(Pieces, InTwoGroupsMakeAWholeForEach) {
  add({1, 1, 1}, {1, 3}, {0, 0}, {0, 2});
  add({7, 7, 7}, {1, 3}, {0, 0}, {1, 3});
  add({2, 2, 2}, {1, 3}, {1, 0}, {0, 2});
  add({8, 8, 8}, {1, 3}, {1, 0}, {1, 3});
  EXPECT_EQ(defect(), "none");
  EXPECT_THAT(parameter(2).after.values(), ElementsAre(1, 1, 1, 2, 2, 2));
  EXPECT_THAT(parameter(3).after.values(), ElementsAre(7, 7, 7, 8, 8, 8));
}

TEST_F(Pieces, ThatOverlapAreAFinding) {
  add({1, 2, 3}, {1, 3}, {0, 0}, {0, 1});
  add({4, 5, 6}, {1, 3}, {0, 0}, {0, 1});
  EXPECT_EQ(defect(), "the shards of w overlap");
  EXPECT_TRUE(traces[0].steps.empty());
}

TEST_F(Pieces, ThatLeaveAGapAreAFinding) {
  add({1, 2, 3}, {1, 3}, {0, 0}, {0, 1});
  add({4, 5}, {1, 2}, {1, 0}, {0, 1});
  EXPECT_EQ(defect(), "the shards of w leave out 1 of its 6 elements");
}

TEST_F(Pieces, OutsideTheWholeOrOnAnUnknownRankAreAFinding) {
  add({1, 2, 3}, {1, 3}, {2, 0}, {0});
  EXPECT_THAT(defect(), HasSubstr("do not fit into one float32[2, 3]"));
  traces.clear();
  add({1, 2, 3}, {1, 3}, {0, 0}, {0, 1});
  EXPECT_THAT(defect(), HasSubstr("a rank that does not exist"));
}

TEST_F(Pieces, OfStateThatOneRankLacksAreZeros) {
  add({1, 2, 3}, {1, 3}, {0, 0}, {0, 1});
  add({4, 5, 6}, {1, 3}, {1, 0}, {0, 1});
  parameter(1).state_after.clear();
  EXPECT_EQ(defect(), "none");
  EXPECT_THAT(parameter(0).state_after.at("exp_avg").values(), ElementsAre(1, 2, 3, 0, 0, 0));
}

TEST_F(Pieces, OfAStepThatAHolderNeverTookAreDropped) {
  add({1, 2, 3}, {1, 3}, {0, 0}, {0, 1});
  add({4, 5, 6}, {1, 3}, {1, 0}, {0, 1});
  traces[0].steps.push_back(traces[0].steps[0]);
  EXPECT_EQ(defect(), "none");
  EXPECT_EQ(traces[0].steps.size(), 1);
}

TEST(ShardedJob, WithEverythingOnEveryRankIsAFinding) {
  Evidence run = sound_run();
  EXPECT_EQ(assemble_shards(run.launches[0].traces, 2).value().kind, "not-sharded");
}

TEST(ShardedJob, WhoseShardsMadeNoWholeHasNoStepToHoldItsCheckpointsAgainst) {
  Job job = toy_job();
  job.checkpoint.emplace();
  Evidence run = sound_run(job);
  for (Trace& trace : run.launches[0].traces) trace.steps = std::vector<Step>();
  EXPECT_THAT(run_check(check_checkpoint, run), Holds());
}

TEST(WholeParameters, AreLentWithinAShardGroupAndNotWithoutOne) {
  Evidence run = sound_run();
  for (Step& step : run.launches[0].traces[1].steps) step.parameters.erase(step.parameters.begin());
  ASSERT_FALSE(assemble_shards(run.launches[0].traces, 1));
  EXPECT_THAT(run_check(check_replicas, run), Finds("weights", 1, 0));
  ASSERT_FALSE(assemble_shards(run.launches[0].traces, 2));
  EXPECT_THAT(run_check(check_replicas, run), Holds());
  EXPECT_THAT(run_check(check_gradient, run), Holds());
}

}  // namespace
}  // namespace rankcheck
