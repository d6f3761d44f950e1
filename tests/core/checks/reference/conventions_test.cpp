// What sound trainers do in different ways passes, and its near neighbours do not.
#include "harness/checks/reference/conventions.h"

#include "harness/job/fallbacks.h"
#include "tests/core/checks/reference/toy.h"

namespace rankcheck {
namespace {

using std::nullopt;
using testing::ElementsAre;
using testing::IsEmpty;

/// An epoch's third step has samples 32 and 34 on rank 0 and 33 on rank 1, which pads with `id`.
Evidence padded_with(std::int64_t id, bool has_weight) {
  Job job = toy_job();
  job.epochs = 1;
  job.data.extra_samples = 3;
  Evidence run = sound_run(job);
  step_of(run, 1, 2).micro_batches[0].ids.push_back(id);
  if (!has_weight) return run;
  for (const int rank : {0, 1}) {
    ParameterStep& w = step_of(run, rank, 2).parameters[0];
    const Share all = {{.ids = {32, 33, 34, id}}};
    w.gradient = floats(
        ToyOracle(job).train({{"w", w.before.values()}}, {all}, Arithmetic::exact).gradient["w"]);
  }
  return run;
}

TEST(Padding, WithAnEarlierSampleMayCountOrNot) {
  for (const bool has_weight : {true, false}) {
    EXPECT_THAT(run_check(check_data, padded_with(0, has_weight)), Holds());
    EXPECT_THAT(run_check(check_gradient, padded_with(0, has_weight)), Holds());
  }
}

TEST(Padding, WithASampleOfTheSameStepMustHaveNoWeight) {
  EXPECT_THAT(run_check(check_data, padded_with(33, /*has_weight=*/true)),
              Finds("duplicated", nullopt, 0));
  EXPECT_THAT(run_check(check_data, padded_with(33, /*has_weight=*/false)), Holds());
}

TEST(Padding, DoesNotExcuseASampleThatIsLeftOut) {
  Evidence run = padded_with(0, /*has_weight=*/true);
  step_of(run, 0, 2).micro_batches[0].ids.back() = 1;
  EXPECT_THAT(run_check(check_data, run).findings,
              ElementsAre(Is("duplicated", nullopt, 0), Is("missed", nullopt, 0)));
}

TEST(Validation, MayComeAtAnyTimeButMustComeOnce) {
  Job job = toy_job();
  job.validation.emplace();
  const auto only_after = [&](int steps_done) {
    Evidence run = sound_run(job);
    for (Trace& trace : run.launches[0].traces) {
      std::erase_if(trace.claims,
                    [&](const Claim& claim) { return claim.steps_done != steps_done; });
    }
    return run_check(check_metrics, run);
  };
  EXPECT_THAT(only_after(4), Holds());
  EXPECT_THAT(only_after(0), Finds("missing", nullopt, nullopt));
  EXPECT_THAT(only_after(3), Finds("missing", nullopt, nullopt));
}

TEST(WarmUp, MayTakeAnyUsualRampButOnlyOne) {
  const auto with_factors = [](const Values& factors) {
    Evidence run = sound_run();
    run.launches[0].job.schedule.warmup_steps = 2;
    for (Trace& trace : run.launches[0].traces) {
      for (std::size_t step = 0; step < factors.size(); ++step)
        trace.steps[step].learning_rate *= factors[step];
    }
    return std::ranges::count(run_check(check_update, run).findings, "learning-rate",
                              &Finding::kind);
  };
  EXPECT_EQ(with_factors({1.0 / 3, 2.0 / 3}), 0);
  EXPECT_EQ(with_factors({0, 0.5}), 0);
  EXPECT_EQ(with_factors({0.5, 1}), 0);
  EXPECT_EQ(with_factors({1.0 / 3, 1}), 1);
}

TEST(WeightDecay, MayLeaveOutAVectorButNotAMatrix) {
  Evidence run = sound_run();
  run.launches[0].job.optimizer.weight_decay = 0.1;
  EXPECT_THAT(run_check(check_update, run), Holds());
  for (Trace& trace : run.launches[0].traces) {
    for (Step& step : trace.steps)
      step.parameters[0].before.shape = step.parameters[0].after.shape = {1, 2};
  }
  EXPECT_THAT(run_check(check_update, run), Finds("wrong", 0, 0));
}

TEST(Lacks, OfAnUnusedParameterNeedATrainerThatStops) {
  Job job = toy_job();
  job.model.architecture = Architecture::language;
  const Launch launch = sound_launch(job, LaunchKind::main);
  EXPECT_THAT(find_lacks(launch, {{.kind = "crash"}}), ElementsAre(Feature::unused_parameters));
  EXPECT_THAT(find_lacks(launch, {{.check = Check::gradient, .kind = "unsynchronized"}}),
              IsEmpty());
  const Finding at_the_end{
      .check = Check::gradient, .kind = "unsynchronized", .step = job.total_steps() - 1};
  EXPECT_THAT(find_lacks(launch, {at_the_end}), ElementsAre(Feature::unused_parameters));
  EXPECT_THAT(find_lacks(sound_launch(toy_job(), LaunchKind::main), {{.kind = "crash"}}),
              IsEmpty());
}

TEST(Fallbacks, NeedTheirFeatureNoMoreAndKeepTheSteps) {
  Job job = toy_job();
  job.model.architecture = Architecture::language;
  job.data.extra_samples = 3;
  job.checkpoint.emplace().every_steps = 4;
  ASSERT_EQ(features_with_fallback(job).size(), 4);
  for (const Feature feature : features_with_fallback(job)) {
    EXPECT_THAT(features_with_fallback(without(job, feature)),
                testing::Not(testing::Contains(feature)));
    EXPECT_GE(without(job, feature).total_steps(), job.total_steps());
  }
}

}  // namespace
}  // namespace rankcheck
