#include <gmock/gmock.h>

#include "tests/core/checks/comparison/recorded.h"

namespace rankcheck::compare {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Relations : public testing::Test, protected Recorded {
 protected:
  static void scale_gradients(Recordings& run, double factor, const char* name = "weight") {
    for_each_record(run, name, [&](PieceRecord& each) { scale(*each.gradient, factor); });
  }
  static void bend_gradients(Recordings& run) {
    for_each_record(run, "weight", [](PieceRecord& each) { each.gradient->at(1) += 0.2; });
  }

  static void decay(Recordings& run, double peak, double floor, int steps) {
    for (const char* name : {"weight", "bias"}) {
      for_each_record(run, name, [&](PieceRecord& each) {
        each.rate = peak + ((floor - peak) * each.step / steps);
      });
    }
  }

  [[nodiscard]] std::vector<std::string> kinds() const { return kinds_of(against_one_rank()); }
  [[nodiscard]] Judgement judged() const { return against_one_rank().findings.conclude(); }
};

using AgainstOneRank = Relations;
using DealtAnew = Relations;
using AgainstCommit = Relations;

TEST_F(AgainstOneRank, ASoundScriptHolds) {
  EXPECT_THAT(kinds(), IsEmpty());
  EXPECT_THAT(judged().gaps, IsEmpty());
  EXPECT_THAT(judged().judged, ElementsAre(Check::gradient, Check::update, Check::metrics));
}

TEST_F(AgainstOneRank, NamesAFactorAndWhatItIs) {
  scale_gradients(fed, 2);
  const Finding finding = judged().findings.at(0);
  EXPECT_EQ(finding.message,
            "weight's gradient is 2.00 times one rank's, which is the number of ranks");
  EXPECT_THAT(finding.detail, HasSubstr("relative error 1, rounding explains up to"));
  EXPECT_THAT(finding.likely, HasSubstr("summed, not averaged"));
  EXPECT_GT(against_one_rank().errors.value().ratios.at(1).at(0), 1);
}

TEST_F(AgainstOneRank, FindsATenthOfAPercentAndAllowsRounding) {
  scale_gradients(fed, 1 + 1e-6);
  EXPECT_THAT(kinds(), IsEmpty());
  scale_gradients(fed, 1.001);
  EXPECT_THAT(judged().findings.at(0).message, HasSubstr("1.0010 times"));
}

TEST_F(AgainstOneRank, AddsUpShardsAndMissesOneThatNoRankHolds) {
  for (int rank = 0; rank < 2; ++rank) {
    for (PieceRecord& each : fed[rank].tensors) {
      if (each.name != "weight") continue;
      each.region = std::to_string(rank);
      each.count = 1;
      for (Sketch* part : {&each.values, &*each.gradient, &*each.update}) {
        scale(*part, rank == 0 ? 0.25 : 0.75);
      }
    }
  }
  EXPECT_THAT(kinds(), IsEmpty());
  EXPECT_THAT(judged().gaps, IsEmpty());
  std::erase_if(fed[1].tensors, [](const PieceRecord& each) { return each.name == "weight"; });
  EXPECT_THAT(judged().gaps, ElementsAre(HasSubstr("how the ranks hold weight")));
}

TEST_F(AgainstOneRank, AGuessedLayoutNeitherFailsARunNorExcusesOne) {
  fed[1].guesses = {"weight"};
  EXPECT_THAT(judged().gaps, IsEmpty());
  bend_gradients(fed);
  EXPECT_THAT(kinds(), IsEmpty());
  EXPECT_THAT(judged().gaps, ElementsAre(HasSubstr("--sharded")));
  std::erase_if(fed[0].tensors, [](const PieceRecord& each) { return each.name == "weight"; });
  EXPECT_THAT(kinds(), ElementsAre("gradient/wrong"));  // It is a stage's, and no shard.
}

TEST_F(AgainstOneRank, AnExcessAtOneStepIsOnlyADoubt) {
  for_each_record(fed, "bias", [](PieceRecord& each) {
    if (each.step == 3) each.gradient->at(0) += 0.01;
  });
  EXPECT_THAT(kinds(), IsEmpty());
  EXPECT_EQ(against_one_rank().doubts.at(0).step, 3);
  // The nudged run shows that rounding can do as much.
  nudged[0].tensors.at(1).gradient->at(0) += 0.01;
  EXPECT_THAT(against_one_rank().doubts, IsEmpty());
}

TEST_F(AgainstOneRank, LeavesOutStepsWithOtherInputsAndNeedsThree) {
  fed[1].misses = {"samples"};
  const auto miss_from = [&](int step) {
    for (PieceRecord& each : fed[1].tensors) {
      if (each.step < step || each.is_buffer) continue;
      each.is_aligned = false;
      each.gradient->at(1) += 1;
    }
  };
  miss_from(4);
  EXPECT_THAT(kinds(), IsEmpty());
  EXPECT_THAT(against_one_rank().notes, Contains(HasSubstr("2 steps were not compared")));
  miss_from(2);
  EXPECT_THAT(judged().gaps, ElementsAre(HasSubstr("no shape fits the samples")));
  fed[0].loses_pace = true;
  EXPECT_THAT(judged().gaps, ElementsAre(HasSubstr("another number of backward passes")));
}

TEST_F(AgainstOneRank, HasNoVerdictOnAScriptThatDoesNotRepeatItself) {
  for (const char* name : {"weight", "bias"}) scale_gradients(nudged, 1.3, name);
  EXPECT_THAT(judged().gaps, ElementsAre(HasSubstr("does not repeat itself")));
}

TEST_F(AgainstOneRank, SeesAFactorThatClippingHides) {
  single[0].clipped_norms = {{"0", 3}, {"1", 5}};
  fed[0].clipped_norms = {{"0", 6}, {"1", 10}};
  EXPECT_THAT(judged().findings.at(0).detail, HasSubstr("clipping hides"));
  fed[0].clipped_norms = {{"0", 2}, {"1", 1}};  // A stage's own norm, under a limit never reached.
  EXPECT_THAT(kinds(), IsEmpty());
}

TEST_F(AgainstOneRank, ComparesRatesExactlyForTheSameBatchAndSparesTheScalingRule) {
  const auto set_rates = [&](double rate) {
    for (const char* name : {"weight", "bias"}) {
      for_each_record(fed, name, [&](PieceRecord& each) { each.rate = rate; });
    }
  };
  set_rates(0.2);
  EXPECT_THAT(kinds(), IsEmpty());
  set_rates(0.05);
  EXPECT_THAT(kinds(), ElementsAre("update/learning-rate"));
  set_rates(0.12);
  EXPECT_THAT(kinds(), ElementsAre("update/learning-rate"));
  fed[0].split.has_same_batch = false;
  EXPECT_THAT(kinds(), IsEmpty());
  set_rates(0.4);
  EXPECT_THAT(judged().findings.at(0).message, HasSubstr("one rank's is at most 0.1"));
}

TEST_F(AgainstOneRank, SparesAScaledScheduleWithAFloorButNotOneOfAnotherLength) {
  decay(single, 0.1, 0.01, 30);
  decay(fed, 0.2, 0.01, 30);
  EXPECT_THAT(kinds(), IsEmpty());
  decay(fed, 0.2, 0.01, 15);
  EXPECT_THAT(kinds(), ElementsAre("update/learning-rate"));
}

TEST_F(AgainstOneRank, WithALargerBatchAScheduleMayBeFasterButNotTwiceOver) {
  fed[0].split.has_same_batch = false;
  decay(single, 0.1, 0, 60);
  decay(fed, 0.1, 0, 29);
  EXPECT_THAT(kinds(), IsEmpty());
  decay(fed, 0.1, 0, 10);
  EXPECT_THAT(kinds(), ElementsAre("update/learning-rate"));
}

TEST_F(AgainstOneRank, ComparesUpdatesForALargerBatchUnlessTheOptimizerIsFittedToIt) {
  fed[0].split.has_same_batch = false;
  for_each_record(fed, "weight", [](PieceRecord& each) { scale(*each.update, 1.5); });
  EXPECT_THAT(kinds(), ElementsAre("update/wrong"));
  fed[0].optimizer_settings = {"weight_decay=0.2"};
  EXPECT_THAT(kinds(), IsEmpty());
}

TEST_F(AgainstOneRank, StopsAtABufferThatGrowsWithTheBatch) {
  fed[0].split.has_same_batch = false;
  for_each_record(fed, "usage", [](PieceRecord& each) { scale(each.values, 2); });
  for_each_record(fed, "weight", [](PieceRecord& each) { each.gradient->at(1) += each.step; });
  EXPECT_THAT(judged().gaps, ElementsAre(HasSubstr("lacks a division")));
  fed[0].reduces_counts = true;
  EXPECT_THAT(judged().gaps, IsEmpty());
  EXPECT_THAT(kinds(), IsEmpty());
  EXPECT_THAT(against_one_rank().notes, Contains(HasSubstr("only up to step 0")));
  bend_gradients(fed);
  EXPECT_THAT(kinds(), ElementsAre("gradient/wrong"));
  single[0].losses.resize(12);  // The buffer has then changed within the step.
  EXPECT_THAT(judged().gaps, ElementsAre(HasSubstr("so does the buffer usage")));
}

TEST_F(AgainstOneRank, ASummedLossGrowsWithTheBatch) {
  scale_gradients(fed, 2);
  fed[0].loss_is_sum = true;
  EXPECT_THAT(kinds(), ElementsAre("gradient/scaled"));
  fed[0].split.has_same_batch = false;
  EXPECT_THAT(kinds(), IsEmpty());
}

TEST_F(AgainstOneRank, In16BitsSaysWhatWouldHaveShownAndFindsACommonFactor) {
  single[0].roundoff = 0x1p-8;
  EXPECT_THAT(against_one_rank().notes, Contains(HasSubstr("would have shown is about 1.6%")));
  for (const char* name : {"weight", "bias"}) scale_gradients(fed, 1.01, name);
  EXPECT_THAT(kinds(), ElementsAre("gradient/scaled"));
}

TEST_F(AgainstOneRank, FindsTheSameNoiseForOtherSamples) {
  plain[0].noise = {{"t.py:9", {1, 2, 3}}};
  plain[1].noise = {{"t.py:9", {1, 2, 4}}};
  EXPECT_THAT(kinds(), IsEmpty());
  plain[1].noise = plain[0].noise;
  EXPECT_THAT(kinds(), ElementsAre("data/same-noise"));
  fed[1].split.data_rank = 0;  // As under tensor parallelism.
  EXPECT_THAT(kinds(), IsEmpty());
}

TEST_F(AgainstOneRank, MissesSamplesBeyondALastBatch) {
  const auto kinds_if_seen = [&](std::vector<Digest> first, std::vector<Digest> second) {
    single[0].epochs = {{"contents", {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, 2}};
    plain[0].epochs = {{"contents", std::move(first), 2}};
    plain[1].epochs = {{"contents", std::move(second), 2}};
    return kinds();
  };
  EXPECT_THAT(kinds_if_seen({1, 2, 3, 4}, {5, 6, 7, 8}), IsEmpty());
  EXPECT_THAT(kinds_if_seen({1, 2}, {5, 6}), ElementsAre("data/missed"));
  // These are augmented at random, so only their number tells.
  EXPECT_THAT(kinds_if_seen({1, 2, 98, 99}, {1, 2, 96, 97}), IsEmpty());
  EXPECT_THAT(kinds_if_seen({1, 2}, {5, 99}), ElementsAre("data/missed"));
}

TEST_F(DealtAnew, HasAKindOfItsOwnThatDoesNotCoverAWrongScale) {
  bend_gradients(dealt);
  bend_gradients(fed);
  EXPECT_THAT(kinds(), ElementsAre("gradient/depends-on-dealing"));
  EXPECT_THAT(judged().findings[0].likely, HasSubstr("--ignore gradient/depends-on-dealing"));
  for (const char* name : {"weight", "bias"}) scale_gradients(fed, 2, name);
  EXPECT_THAT(kinds(), ElementsAre("gradient/depends-on-dealing", "gradient/scaled"));
}

TEST_F(DealtAnew, CopiesMustGiveOneRanksGradientsUnlessTheRanksGoByTheirRank) {
  bend_gradients(dealt);
  bend_gradients(fed);
  for (Recording& rank : fed) {
    rank.split.splits_batch = rank.split.has_same_batch = false;
    rank.losses = {3, 2};
  }
  EXPECT_THAT(kinds(), ElementsAre("gradient/depends-on-dealing", "gradient/wrong"));
  fed[1].losses = {3, 2.5};
  EXPECT_THAT(kinds(), ElementsAre("gradient/depends-on-dealing"));
}

TEST_F(DealtAnew, HasNoVerdictIfARanksOwnRowsCannotBeReordered) {
  bend_gradients(dealt);
  bend_gradients(rotated);
  EXPECT_THAT(kinds(), IsEmpty());
  EXPECT_THAT(judged().gaps, ElementsAre(HasSubstr("cannot trade samples")));
  EXPECT_THAT(against_one_rank(/*accepts_dealing=*/true).findings.conclude().gaps, IsEmpty());
}

TEST_F(DealtAnew, TakesNoTimeForAMetric) {
  dealt[0].metrics[0].values[1] = 13;
  EXPECT_EQ(against_one_rank().doubts.at(0).check, Check::metrics);
  rotated[0].metrics[0].values[1] = 11;
  EXPECT_THAT(against_one_rank().doubts, IsEmpty());
}

TEST_F(AgainstCommit, NamesTheInnermostModuleWhoseInputsAgree) {
  EXPECT_THAT(kinds_of(against_commit()), IsEmpty());
  bend_gradients(fed);
  EXPECT_THAT(kinds_of(against_commit()), ElementsAre("gradient/wrong"));
  std::vector<ModuleCall>& calls = fed[0].calls;
  calls[1].inputs = {5, 9};
  calls[1].outputs = calls[2].outputs = calls[3].outputs = {7, 9};
  EXPECT_EQ(against_commit().findings.conclude().findings.at(0).tensor, "block (Block)");
}

TEST_F(AgainstCommit, DoubtsAnEvaluationThatAloneHasChanged) {
  plain[0].evaluations = fed[0].evaluations = fed[0].calls;
  EXPECT_THAT(against_commit().doubts, IsEmpty());
  fed[0].evaluations[1].outputs = {7, 9};
  EXPECT_THAT(against_commit().doubts.at(0).message, HasSubstr("without gradients"));
  fed[0].calls[1].outputs = {7, 9};
  EXPECT_THAT(against_commit().doubts, IsEmpty());
}

TEST_F(AgainstCommit, TellsAParameterThatIsNoLongerTrainedFromANewOne) {
  Recordings without = fed;
  for (Recording& rank : without) {
    std::erase_if(rank.tensors, [](const PieceRecord& each) { return each.name == "bias"; });
  }
  std::swap(fed, without);
  EXPECT_THAT(kinds_of(against_commit()), ElementsAre("update/never-updated"));
  std::swap(fed, plain);
  EXPECT_THAT(against_commit().findings.conclude().gaps, ElementsAre(HasSubstr("another model")));
}

}  // namespace
}  // namespace rankcheck::compare
