#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/core/checks/consistency/written.h"

namespace rankcheck::watch {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

Kinds kinds_of_run(const Written::Fields& fields, bool ddp = true) {
  return Written(2, ddp).steps(6, fields).finish().kinds();
}

TEST(WatchedTraining, PassesWhenSoundAndSaysWhatHadEvidence) {
  const Judgement judgement = Written().steps(4).finish().judge();
  EXPECT_THAT(judgement.findings, IsEmpty());
  EXPECT_THAT(judgement.gaps, IsEmpty());
  EXPECT_THAT(judgement.judged, Contains(Check::replicas));
  EXPECT_THAT(judgement.judged, Not(Contains(Check::checkpoint)));
  EXPECT_EQ(judgement.exhibits.steps.size(), 4);
}

TEST(WatchedTraining, NoStepOrOnlySkippedOnesIsAGap) {
  EXPECT_THAT(Written().finish().judge().gaps, Contains(HasSubstr("no training step")));
  EXPECT_THAT(Written().steps(2, always(R"({"skipped": true})")).finish().judge().gaps,
              Contains(HasSubstr("skipped")));
}

TEST(WatchedReplicas, DivergenceIsPutDownToItsOneCause) {
  const std::vector<std::pair<std::string, std::string>> causes = {
      {R"({"gradients": [9, 8]})", "gradient/unsynchronized"},
      {R"({"rates": [0.2]})", "replicas/learning-rate"},
      {R"({"scaler_scale": 4, "gradients": [9, 8]})", "replicas/loss-scale"},
      {R"({"skipped": true, "gradients": [9, 8]})", "update/partial-skip"},
      {R"({"all_passes": 99, "gradients": [9, 8]})", "update/partial-skip"},
      {R"({"before": [1, 1]})", "replicas/weights"},
      {"{}", "replicas/weights"}};
  for (const auto& [fields, kind] : causes) {
    Written run;
    run.steps(6, rank_one_parts(2, fields)).finish();
    EXPECT_EQ(run.kinds(), Kinds{kind}) << fields;
    EXPECT_EQ(run.finding().step, 2) << fields;
    EXPECT_EQ(run.finding().rank, 1) << fields;
  }
}

TEST(WatchedReplicas, OptimizerStateThatStartsDifferentIsTheCause) {
  Written run(2, /*ddp=*/false);
  run.event(1, "optimizer", R"({"optimizer": "sgd",
      "parameters": [{"name": "weight", "state": 3}, {"name": "bias"}]})");
  EXPECT_EQ(run.steps(3, rank_one_parts(0, "{}")).kinds(), Kinds{"replicas/optimizer-state"});
}

TEST(WatchedReplicas, ADifferenceOutsideTheSampleShowsInTheWholeDigest) {
  const auto fields = [](int rank, int step) {
    return step == 4 ? fmt::format(R"({{"whole": [{}, 1]}})", rank) : "{}";
  };
  EXPECT_EQ(kinds_of_run(fields), Kinds{"replicas/weights"});
}

TEST(WatchedReplicas, WholeWeightsAreComparedAsTheLastStepLeftThem) {
  const auto kinds = [](const std::string& of_rank_one) {
    Written run;
    run.steps(3).event(0, "weights",
                       R"({"optimizer": "sgd", "digests": [103, 203], "whole": [1, 2]})");
    return run.event(1, "weights", R"({"optimizer": "sgd", )" + of_rank_one + "}").finish().kinds();
  };
  EXPECT_THAT(kinds(R"("digests": [103, 203], "whole": [1, 2])"), IsEmpty());
  EXPECT_EQ(kinds(R"("digests": [103, 203], "whole": [1, 3])"), Kinds{"replicas/weights"});
  EXPECT_THAT(kinds(R"("digests": [103, 7], "whole": [1, 3])"), IsEmpty());  // For an export.
}

TEST(WatchedReplicas, ALaterDivergenceIsSetAsideAndNotDropped) {
  const auto fields = [](int rank, int step) {
    return rank_one_parts(0, step < 3 ? R"({"rates": [0.2]})" : R"({"scaler_scale": 4})")(rank,
                                                                                          step);
  };
  Written run;
  EXPECT_EQ(run.steps(5, fields).finish().kinds(), Kinds{"replicas/learning-rate"});
  EXPECT_EQ(run.judge().consequences.at(0).kind, "loss-scale");
  EXPECT_EQ(run.judge({"replicas/learning-rate"}).findings.at(0).kind, "loss-scale");
}

TEST(WatchedReplicas, WithoutAWrapperOnlyEvidenceMakesAReplica) {
  const auto own = [](int rank, int step) {
    return fmt::format(R"({{"gradients": [{0}, {0}], "after": [{0}, {0}] {1}}})", rank + 1,
                       step > 0 ? fmt::format(R"(, "before": [{0}, {0}])", rank + 1) : "");
  };
  EXPECT_EQ(kinds_of_run(own, false), Kinds{"gradient/unsynchronized"});

  const auto started_apart = [](bool same_gradients) {
    return [=](int rank, int /*step*/) {
      return fmt::format(
          R"({{"before": [{0}, {0}], "after": [{0}0, {0}0], "gradients": [{1}, {1}]}})", rank + 1,
          same_gradients ? 1 : rank + 1);
    };
  };
  EXPECT_EQ(kinds_of_run(started_apart(true), false), Kinds{"replicas/weights"});
  EXPECT_THAT(kinds_of_run(started_apart(false), false), IsEmpty());
}

TEST(WatchedReplicas, WeightsThatAreAveragedNowAndThenMayPart) {
  const auto fields = [](int rank, int step) {
    return fmt::format(R"({{"before": [{}, 1], "after": [{}, 1], "gradients": [{}, 1]}})",
                       step % 4 == 0 ? 7 : rank + 1, rank + 1, rank + 1);
  };
  EXPECT_THAT(kinds_of_run(fields), IsEmpty());
}

/// Each rank has weights and gradients of its own. `more` are further fields.
Written::Fields on_their_own(bool start_equal, const std::string& more = "") {
  return [=](int rank, int step) {
    return fmt::format(
        R"({{"before": [{0}, {0}], "after": [{1}, {1}], "gradients": [{1}, {1}] {2}}})",
        step > 0 ? rank + 1 : (start_equal ? 9 : 8 + rank), rank + 1, more);
  };
}

TEST(WatchedReplicas, ASamplerMakesReplicasOfWeightsThatStartApart) {
  const std::string split = R"(, "split_data": true)";
  EXPECT_EQ(kinds_of_run(on_their_own(false, split), false), Kinds{"gradient/unsynchronized"});
}

TEST(WatchedReplicas, AParameterBesideWrappedOnesIsAReplicaUnlessItIsAShard) {
  const auto kinds = [](bool feeds_loss) {
    Written run;
    for (const int rank : {0, 1}) {
      run.call(rank, "all_reduce", R"({"exchange": {"sends": true, "receives": true,
          "content": "activations", "in_graph": true}})");
      run.event(rank, "optimizer", R"({"optimizer": "sgd", "parameters": [{"name": "head"},
          {"name": "body", "replicas": [0, 1], "partners": [0, 1], "data_partners": [0, 1]}]})");
    }
    const auto fields = [&](int rank, int /*step*/) {
      return fmt::format(
          R"({{"before": [{0}, 5], "after": [{0}, 6], "gradients": [{0}, 5], "loss_exchanges": {1:d}}})",
          rank + 1, feeds_loss);
    };
    return run.steps(4, fields).finish().kinds();
  };
  EXPECT_EQ(kinds(false), Kinds{"gradient/unsynchronized"});
  EXPECT_THAT(kinds(true), IsEmpty());
}

TEST(WatchedReplicas, OneAveragingAtTheEndIsEnough) {
  const auto kinds = [](int first, int second, bool reloaded = false) {
    Written run(2, /*ddp=*/false);
    run.steps(4, on_their_own(true));
    for (const int rank : {0, 1}) {
      const std::vector<int> digests(2, rank == 0 ? first : second);
      run.event(rank, "weights",
                Json{{"optimizer", "sgd"}, {"digests", digests}, {"reloaded", reloaded}}.dump());
    }
    return run.finish().kinds();
  };
  const Kinds found = {"gradient/unsynchronized"};
  EXPECT_THAT(kinds(7, 7), IsEmpty());
  EXPECT_EQ(kinds(7, 8), found);
  EXPECT_EQ(kinds(1, 1), found);  // Rank 0's.
  EXPECT_EQ(kinds(0, 0), found);
  EXPECT_EQ(kinds(7, 7, /*reloaded=*/true), found);
}

TEST(WatchedReplicas, ACheckpointThatAllRanksLoadIsNoAveraging) {
  const auto fields = [](int rank, int step) {
    return fmt::format(
        R"({{"before": [{0}, 1], "after": [{1}, 1], "gradients": [{1}, 1], "reloaded": {2}}})",
        step % 4 == 0 ? 1 : rank + 1, rank + 1, step == 4);
  };
  EXPECT_EQ(kinds_of_run(fields), Kinds{"gradient/unsynchronized"});
}

TEST(WatchedReplicas, ARankThatNeverStepsMustBeSentTheWeights) {
  const auto kinds = [](const std::string& fields, bool ddp = true) {
    Written run(2, ddp);
    run.step(0).step(0).step(0);
    run.event(1, "unserved",
              R"({"passes": 3, "parameters": [{"name": "weight", )" + fields + "}]}");
    return run.finish().kinds();
  };
  EXPECT_EQ(kinds(R"("passes": 3)"), Kinds{"update/partial-skip"});
  EXPECT_THAT(kinds(R"("passes": 3, "changed": true)"), IsEmpty());
  EXPECT_THAT(kinds(R"("passes": 1)"), IsEmpty());
  EXPECT_THAT(kinds(R"("passes": 3)", /*ddp=*/false), IsEmpty());
}

TEST(WatchedReplicas, HoldsABoundedNumberOfStepsForARankThatLags) {
  StepMatcher matcher(2);
  const auto of = std::make_shared<const Optimizer>();
  for (int step = 0; step < 5000; ++step) {
    matcher.add(0, std::make_shared<Step>(Step{.optimizer = "", .step = step, .of = of}),
                Dataflow(2));
  }
  EXPECT_LT(matcher.held_steps(), 1000);
}

TEST(WatchedGradients, EachFaultHasItsKindAndItsSoundTwinHasNone) {
  const std::string scaled = R"("scaler_scale": 1024, "loss_scale": 1024, )";
  const std::string unscaled = scaled + R"("unscaled": true, )";
  const std::string once = R"("used": {"norm": 0.001953125})";
  const std::vector<std::pair<std::string, Kinds>> cases = {
      {R"("stale": [1])", {"gradient/not-cleared"}},
      {R"("discarded": true)", {"gradient/discarded"}},
      {R"("reduction": "sum of means")", {"gradient/scaled"}},
      {unscaled + once, {}},
      {scaled + once, {}},  // By hand.
      {unscaled + R"("fused_scale": 1024)", {}},
      {scaled + R"("unscaled": false)", {"gradient/scaled"}},
      {unscaled + R"("used": {"norm": 1.9073486e-6})", {"gradient/scaled"}},
      {R"("scaler_scale": 1024, "unscaled": true, "reduction": "mean")", {"gradient/scaled"}},
      {unscaled + R"("clip": {"limit": 1, "norm": 900})", {"gradient/clipped-while-scaled"}},
      {unscaled + R"("clip": {"limit": 512, "norm": 900, "scale_was_read": true})", {}},
      {R"("bad_weights": [0])", {"update/non-finite"}},
      {R"("bad_weights": [0], "bad_gradients": [0])", {"gradient/non-finite"}},
      {R"("bad_weights": [0], "bad_gradients": [0], "loss": null)", {"loss/non-finite"}},
      {R"("spoiled": [0], "bad_gradients": [0], "loss": null)", {"update/non-finite"}},
      {R"("bad_weights": [0], "stale": [0])", {"gradient/not-cleared"}},
      {R"("bad_gradients": [0], "skipped": true, "scaler_scale": 64)", {}},
      {R"("bad_gradients": [0], "skipped": true, "scaler_scale": 0.5)", {"gradient/non-finite"}},
      {R"("early_schedule": {"position": 9, "length": 6})", {"update/learning-rate"}},
      {R"("early_schedule": {"position": 9, "length": 24})", {}},
      {R"("eval_mode": {"layer": "drop", "evaluated": true})", {"loss/eval-mode"}},
      {R"("eval_mode": {"layer": "drop", "evaluated": false})", {}}};
  for (const auto& [fields, kinds] : cases) {
    EXPECT_EQ(kinds_of_run(always("{" + fields + "}")), kinds) << fields;
  }
}

TEST(WatchedGradients, ASumIsWrongOnlyOfPlainMeans) {
  const std::string summed = R"("used": {"digest": 6, "total": 6})";
  EXPECT_EQ(kinds_of_run(always(R"({"reduction": "mean", )" + summed + "}")),
            Kinds{"gradient/scaled"});
  EXPECT_THAT(kinds_of_run(always("{" + summed + "}")), IsEmpty());
  EXPECT_THAT(kinds_of_run(always(R"({"reduction": "mean"})")), IsEmpty());
}

TEST(WatchedUpdates, AParameterWithGradientsMustChange) {
  const auto kinds = [](const std::string& fields, const char* ending = "finish") {
    const std::string event = R"({"passes": 4, "parameters": [{"name": "w", )" + fields + "}]}";
    return Written(1).steps(4).event(0, "unserved", event).event(0, ending).kinds();
  };
  const Kinds found = {"update/never-updated"};
  EXPECT_EQ(kinds(R"("rounds": 4)"), found);
  EXPECT_EQ(kinds(R"("rounds": 4, "optimizer": "t.py:3")"), found);
  EXPECT_EQ(kinds(R"("rounds": 4, "optimizer": "t.py:3", "steps": 4, "changed": true)"), found);
  const std::string warm_up =
      R"("rounds": 4, "optimizer": "t.py:3", "steps": 4, "fed": true, "scheduled": true)";
  EXPECT_EQ(kinds(warm_up), found);
  EXPECT_THAT(kinds(warm_up, "stop"), IsEmpty());
  EXPECT_THAT(kinds(R"("rounds": 4, "changed": true)"), IsEmpty());
  EXPECT_THAT(kinds(R"("rounds": 1)"), IsEmpty());
}

TEST(WatchedUpdates, AScriptMayWithholdSomeGradientsButNotAll) {
  const auto kinds = [](const std::string& gradients) {
    return Written(1)
        .event(0, "optimizer", R"({"optimizer": "sgd", "source": "t.py:3",
            "parameters": [{"name": "w"}, {"name": "b"}]})")
        .steps(4, always(R"({"gradients": )" + gradients + "}"))
        .event(0, "unserved", R"({"passes": 4,
            "parameters": [{"name": "w", "rounds": 4, "optimizer": "t.py:3", "steps": 4}]})")
        .finish()
        .kinds();
  };
  EXPECT_THAT(kinds("[0, 8]"), IsEmpty());
  EXPECT_EQ(kinds("[0, 0]"), Kinds{"update/never-updated"});
}

TEST(WatchedUpdates, AScheduleWithoutALengthIsTooShortIfItsRateRunsOut) {
  const auto zero_at = [](int zero) {
    return [=](int /*rank*/, int step) {
      return fmt::format(R"({{"early_schedule": {{"position": 9}}, "rates": [{}]}})",
                         step == zero ? 0 : 1);
    };
  };
  EXPECT_EQ(kinds_of_run(zero_at(2)), Kinds{"update/learning-rate"});
  EXPECT_THAT(kinds_of_run(zero_at(0)), IsEmpty());  // A warm-up.
  EXPECT_THAT(kinds_of_run(zero_at(5)), IsEmpty());
}

TEST(WatchedData, RanksMayShareOnlyABatchThatNeverChanges) {
  const auto same = [](int /*rank*/, int step) {
    return fmt::format(R"({{"batch": {}}})", step + 1);
  };
  EXPECT_EQ(kinds_of_run(same), Kinds{"data/duplicated"});
  EXPECT_THAT(kinds_of_run(always(R"({"batch": 1})")), IsEmpty());
}

TEST(WatchedData, ShardsMayOverlapByTheirPaddingAlone) {
  const auto kinds = [](int shared_per_batch) {
    Written run;
    for (int batch = 0; batch < 4; ++batch) {
      for (const int rank : {0, 1}) {
        std::vector<int> rows(8);
        for (int i = 0; i < 8; ++i)
          rows[i] = (8 * batch) + i + (i < shared_per_batch ? 0 : 99 * rank);
        run.event(rank, "samples", Json{{"rows", rows}, {"source", "t.py:9"}}.dump());
      }
      run.steps(1);
    }
    return run.finish().kinds();
  };
  EXPECT_EQ(kinds(4), Kinds{"data/duplicated"});
  EXPECT_THAT(kinds(1), IsEmpty());
}

TEST(WatchedData, OnlyAShuffleMustChange) {
  const auto kinds = [](const std::string& first, const std::string& second) {
    return Written(1).event(0, "epoch", first).steps(2).event(0, "epoch", second).kinds();
  };
  const std::string shuffled = R"({"data": "a", "shuffler": "DistributedSampler", "order": 1})";
  const std::string in_order = R"({"data": "a", "order": 1})";
  EXPECT_EQ(kinds(shuffled, shuffled), Kinds{"data/same-order"});
  EXPECT_THAT(kinds(shuffled, R"({"data": "a", "shuffler": "S", "order": 2})"), IsEmpty());
  EXPECT_THAT(kinds(in_order, in_order), IsEmpty());
  EXPECT_EQ(kinds(in_order, R"({"workers": 2, "batches": [4, 4, 5]})"), Kinds{"data/duplicated"});
  EXPECT_THAT(kinds(in_order, R"({"workers": 2, "batches": [4, 4, 4]})"), IsEmpty());
}

TEST(WatchedFiles, AccessesRaceUnlessSomethingOrdersThem) {
  const auto kinds = [](const std::string& first, const std::string& second) {
    Written run;
    run.event(0, "file", R"({"path": "a", "time": 2, )" + first + "}");
    return run.event(1, "file", R"({"path": "a", "time": 3, )" + second + "}").kinds();
  };
  const std::string write = R"("access": "write")";
  const std::string read = R"("access": "read")";
  const std::string replace = R"("access": "replace")";
  EXPECT_EQ(kinds(write, write), Kinds{"checkpoint/several-writers"});
  EXPECT_EQ(kinds(write, read), Kinds{"checkpoint/read-too-early"});
  EXPECT_EQ(kinds(read, replace), Kinds{"checkpoint/read-too-early"});
  EXPECT_THAT(kinds(replace, read), IsEmpty());
  EXPECT_THAT(kinds(write, write + R"(, "round": 1)"), IsEmpty());
  EXPECT_THAT(kinds(write + R"(, "locked": true)", write + R"(, "locked": true)"), IsEmpty());
}

TEST(WatchedTraining, IgnoresAChecksFindingsAndEvidence) {
  Written run;
  run.steps(3, always(R"({"stale": [0]})")).finish();
  EXPECT_THAT(run.judge({"gradient/not-cleared"}).findings, IsEmpty());
  EXPECT_THAT(run.judge({"gradient"}).judged, Not(Contains(Check::gradient)));
  EXPECT_EQ(run.judge({"data", "gradient/scaled"}).findings.size(), 1);
}

}  // namespace
}  // namespace rankcheck::watch
