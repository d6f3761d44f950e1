#include "harness/commands/compare/resume.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/core/checks/comparison/restarted.h"

namespace rankcheck::compare {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class AfterRestart : public testing::Test, public Restarted {
 protected:
  /// Rank 1's, in the resumed run.
  Update& update(int index) { return resumed[1].updates.at(index); }

  /// The findings, as "kind at step 10 on rank 1", and then the gaps.
  std::vector<std::string> verdict() {
    const Judgement judgement = judge();
    std::vector<std::string> lines;
    lines.reserve(judgement.findings.size());
    for (const Finding& each : judgement.findings) {
      lines.push_back(fmt::format("{} at step {} on rank {}", each.kind, *each.step, *each.rank));
    }
    lines.insert(lines.end(), judgement.gaps.begin(), judgement.gaps.end());
    return lines;
  }

  void sum_in_another_order() {
    for (Restart& rank : resumed) {
      for (int index = 0; index < std::ssize(rank.updates); ++index) {
        move_gradient(rank, index, 1e-7);
        if (index > 0) move_weight(rank, index, 1e-7);
      }
    }
  }
};

TEST_F(AfterRestart, AnExactOneHoldsWithNoNudgedRun) {
  EXPECT_THAT(verdict(), IsEmpty());
  EXPECT_THAT(judge().judged, ElementsAre(Check::resume));
  EXPECT_FALSE(has_run_nudged);
}

TEST_F(AfterRestart, SumsMayChangeTheirOrder) {
  sum_in_another_order();
  EXPECT_THAT(verdict(), IsEmpty());
}

TEST_F(AfterRestart, RestoredWeightsGetNoAllowanceForRounding) {
  move_weight(resumed[1], 0, 1e-9);
  EXPECT_THAT(verdict(), ElementsAre("weights at step 10 on rank 1"));
}

TEST_F(AfterRestart, AModelThatIsNeverCalledCountsOnlyIfItChanges) {
  for (Update& each : uninterrupted[1].updates) each.weights.push_back({"copy", 1, {}, false});
  for (Update& each : resumed[1].updates) each.weights.push_back({"copy", 2, {}, false});
  EXPECT_THAT(verdict(), IsEmpty());
  uninterrupted[1].updates.back().weights.back().digest = 3;
  EXPECT_THAT(verdict(), ElementsAre("weights at step 10 on rank 1"));
}

TEST_F(AfterRestart, AnAverageThatIsMadeAnewAfterTheFirstUpdateIsFound) {
  const auto add = [](Restart& rank, int index, double value) {
    rank.updates[index].weights.push_back({"average", static_cast<Digest>(value)});
    rank.sketches.tensors.push_back({.name = "average", .step = index, .values = {value}});
  };
  for (int index = 0; index < 4; ++index) {
    add(uninterrupted[1], index, 1 + index);
    add(nudged[1], index, 1 + index);
    if (index > 0) add(resumed[1], index, 7);
  }
  EXPECT_THAT(verdict(), ElementsAre("diverges at step 11 on rank 1"));
}

TEST_F(AfterRestart, ABufferIsNotBlamedForOtherSamples) {
  ++update(0).buffers[0].digest;
  EXPECT_THAT(verdict(), ElementsAre("weights at step 10 on rank 1"));
  update(0).inputs[0] = {.digest = 1, .sketch = {-2, 1}};
  EXPECT_THAT(verdict(), ElementsAre("order at step 10 on rank 1"));
}

TEST_F(AfterRestart, EachLostPartHasItsFinding) {
  update(0).optimizer_state.clear();
  update(0).loss_scale[0] = {"the loss scale", 2, 65536};
  update(2).rates[0] = {"AdamW's learning rate", 2, 0.2};
  EXPECT_THAT(verdict(),
              ElementsAre("optimizer-state at step 10 on rank 1", "loss-scale at step 10 on rank 1",
                          "learning-rate at step 12 on rank 1"));
}

TEST_F(AfterRestart, ARateThatFollowsTheWeightsIsNotDueBitForBit) {
  update(2).rates[0] = {"AdamW's learning rate", 2, 0.1000001};
  nudged[1].updates[2].rates[0].digest = 3;
  EXPECT_THAT(verdict(), IsEmpty());
}

TEST_F(AfterRestart, AScheduleThatIsStillFlatMustHaveKeptItsPlace) {
  resumed[1].forecasts["StepLR"] = {0.1, 0.1, 0.1};
  EXPECT_THAT(verdict(), ElementsAre("learning-rate at step 13 on rank 1"));
}

TEST_F(AfterRestart, NearInputsAreOtherNoiseOnTheSameSamples) {
  update(1).inputs[0] = {.digest = 1, .sketch = {1.1, 2}};
  EXPECT_THAT(verdict(), ElementsAre("random-state at step 11 on rank 1"));
}

TEST_F(AfterRestart, AnInputThatFollowsTheWeightsIsNotDueBitForBit) {
  ++update(1).inputs[0].digest;
  nudged[1].updates[1].inputs[0].digest = 1;
  EXPECT_THAT(verdict(), IsEmpty());
}

TEST_F(AfterRestart, AGeneratorCountsOnlyIfItHasAnEffect) {
  ++update(0).generators[0].digest;
  EXPECT_THAT(verdict(), IsEmpty());
  ++update(0).losses[0].digest;
  EXPECT_THAT(verdict(), ElementsAre("random-state at step 10 on rank 1"));
}

TEST_F(AfterRestart, AGeneratorThatMovesOnlyOnceIsNotBlamed) {
  for (Update& each : uninterrupted[1].updates) each.generators[0].digest = each.step < 12 ? 1 : 2;
  ++update(0).losses[0].digest;
  move_gradient(resumed[1], 0, 0.1);
  EXPECT_THAT(verdict(), ElementsAre("diverges at step 10 on rank 1"));
}

TEST_F(AfterRestart, ItMustNotEndSooner) {
  resumed[1].updates.clear();
  EXPECT_THAT(verdict(), ElementsAre("step-count at step 10 on rank 1"));
}

TEST_F(AfterRestart, AnotherGradientFromTheSameWeightsIsLostState) {
  move_gradient(resumed[1], 2, 0.001);
  EXPECT_THAT(verdict(), ElementsAre("diverges at step 12 on rank 1"));
}

TEST_F(AfterRestart, OnceTheWeightsHaveRoundingAnExcessMayBeAFlip) {
  sum_in_another_order();
  move_gradient(resumed[1], 2, 0.001);
  EXPECT_THAT(verdict(), ElementsAre(HasSubstr("can flip a ReLU")));
}

TEST_F(AfterRestart, AnotherLossDoesNotPassAsRounding) {
  update(0).losses[0] = {"the loss", 1, 2.01};
  EXPECT_THAT(verdict(), ElementsAre(HasSubstr("has another loss")));
}

TEST_F(AfterRestart, AScriptThatDoesNotRepeatItselfGetsNoVerdict) {
  ++interrupted[0].updates[0].weights[0].digest;
  ++update(0).weights[0].digest;
  EXPECT_THAT(verdict(), ElementsAre(HasSubstr("does not repeat itself")));
}

TEST_F(AfterRestart, NorDoesOneThatStopsRepeatingItselfAfterTheCheckpoint) {
  update(1).inputs[0] = {.digest = 1, .sketch = {-2, 1}};
  nudged[1].updates[1].inputs[0] = {.digest = 2, .sketch = {2, -1}};
  EXPECT_THAT(verdict(), ElementsAre(HasSubstr("does not repeat itself")));
}

TEST_F(AfterRestart, ParametersWithOtherNamesDoNotPass) {
  update(0).weights[0].name = "other";
  EXPECT_THAT(verdict(), ElementsAre(HasSubstr("no parameter named weight")));
}

TEST(CheckpointPath, IsQuotedOnceForTheShell) {
  EXPECT_EQ(with_checkpoint("a {checkpoint} --b=\"{checkpoint}\" '{checkpoint}'", "/my run"),
            "a '/my run' --b='/my run' '/my run'");
}

}  // namespace
}  // namespace rankcheck::compare
