// The checks that ask the oracle: loss, gradient, update and metrics.
#include <cmath>

#include "harness/checks/reference/optimizers.h"
#include "harness/checks/reference/tolerance.h"
#include "tests/core/checks/reference/toy.h"

namespace rankcheck {
namespace {

using std::nullopt;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;

Job unequal_job() {
  Job job = toy_job();
  job.model.architecture = Architecture::language;
  job.accumulation = 2;
  job.data.batch_size = 4;
  job.data.extra_samples = 1;  // The last step leaves rank 1 with nothing.
  return job;
}

Claim& claim_of(Evidence& run, int rank, std::string_view name, int steps_done) {
  return *std::ranges::find_if(run.launches[0].traces[rank].claims, [&](const Claim& claim) {
    return claim.name == name && claim.steps_done == steps_done;
  });
}

void scale(TensorData& tensor, double factor) {
  Values values = tensor.values();
  for (double& value : values) value *= factor;
  tensor.storage = floats(values).storage;
}

void set_gradient(Evidence& run, int rank, int step, const Share& share) {
  ParameterStep& w = step_of(run, rank, step).parameters[0];
  w.gradient = floats(ToyOracle(run.job())
                          .train({{"w", w.before.values()}}, {share}, Arithmetic::exact)
                          .gradient["w"]);
}

TEST(Loss, HoldsForASoundRun) {
  EXPECT_THAT(run_check(check_loss, sound_run()), Holds());
  EXPECT_THAT(run_check(check_loss, sound_run(unequal_job())), Holds());
}

TEST(Loss, ARankMayLogItsOwnLoss) {
  Evidence run = sound_run();
  claim_of(run, 1, "loss", 1).value = scalar(step_of(run, 1, 0).micro_batches[0].loss);
  EXPECT_THAT(run_check(check_loss, run), Holds());
  claim_of(run, 1, "loss", 1).value = scalar(step_of(run, 0, 0).micro_batches[0].loss);
  EXPECT_THAT(run_check(check_loss, run), Finds("wrong", 1, 0));
}

TEST(Loss, NamesTheLossScaleInALoggedLoss) {
  Evidence run = sound_run();
  step_of(run, 0, 1).loss_scale = 1024;
  scale(claim_of(run, 0, "loss", 2).value, 1024);
  const CheckResult result = run_check(check_loss, run);
  ASSERT_THAT(result, Finds("scaled", 0, 1));
  EXPECT_THAT(result.findings[0].likely, HasSubstr("1024 is the loss scale"));
}

TEST(Loss, RefusesAVectorAndANaN) {
  Evidence run = sound_run();
  claim_of(run, 0, "loss", 3).value = floats({1, 2});
  EXPECT_THAT(run_check(check_loss, run), Finds("not-scalar", 0, 2));
  claim_of(run, 0, "loss", 3).value = scalar(std::nan(""));
  EXPECT_THAT(run_check(check_loss, run), Finds("non-finite", 0, 2));
}

TEST(Loss, SeesAModelThatIsSlightlyOff) {
  Evidence run = sound_run();
  step_of(run, 1, 2).micro_batches[0].loss += 1e-4;
  EXPECT_THAT(run_check(check_loss, run), Finds("forward", 1, 2));
}

TEST(Gradient, HoldsForASoundRun) {
  EXPECT_THAT(run_check(check_gradient, sound_run()), Holds());
  Job clipped = unequal_job();
  clipped.clip_norm = 0.1;
  EXPECT_THAT(run_check(check_gradient, sound_run(clipped)), Holds());
}

TEST(Gradient, NamesASumOverTheRanks) {
  Evidence run = sound_run();
  scale(*step_of(run, 0, 1).parameters[0].gradient, 2);
  const CheckResult result = run_check(check_gradient, run);
  ASSERT_THAT(result, Finds("scaled", 0, 1));
  EXPECT_EQ(result.findings[0].message, "w is 2.00 times the expected gradient");
  EXPECT_THAT(result.findings[0].likely, HasSubstr("2 is the world size"));
}

TEST(Gradient, SeesClippingThatWasLeftOut) {
  Evidence run = sound_run();
  run.launches[0].job.clip_norm = 0.1;
  EXPECT_THAT(run_check(check_gradient, run), Finds("scaled", 0, 0));
}

TEST(Gradient, PoolsABiasThatNoSingleStepShows) {
  Job job = toy_job();
  job.precision = Precision::bf16;
  Evidence run = sound_run(job);
  for (Trace& trace : run.launches[0].traces) {
    for (Step& step : trace.steps) scale(*step.parameters[0].gradient, 1.01);
  }
  const CheckResult result = run_check(check_gradient, run);
  ASSERT_THAT(result, Finds("scaled", nullopt, 0));
  EXPECT_NEAR(*result.findings[0].observed, 1.01, 1e-6);
}

TEST(Gradient, RecognisesARanksOwnGradient) {
  Evidence run = sound_run();
  set_gradient(run, 1, 0, {{step_of(run, 1, 0).ids()}});
  EXPECT_THAT(run_check(check_gradient, run), Finds("unsynchronized", 1, 0));
}

TEST(Gradient, RecognisesAMeanOfMeans) {
  Evidence run = sound_run(unequal_job());
  Share equal;
  for (const int rank : {0, 1}) {
    for (const Forward& call : step_of(run, rank, 0).micro_batches)
      equal.push_back({call.ids, 0.25});
  }
  set_gradient(run, 0, 0, equal);
  EXPECT_THAT(run_check(check_gradient, run), Finds("mean-of-means", 0, 0));
  scale(*step_of(run, 0, 0).parameters[0].gradient, 1024);
  EXPECT_THAT(run_check(check_gradient, run), Finds("scaled", 0, 0));
}

TEST(Gradient, TellsApartMissingUnexpectedNonFiniteAndWrong) {
  const auto with = [](int parameter, const std::optional<TensorData>& gradient) {
    Evidence run = sound_run();
    step_of(run, 1, 3).parameters[parameter].gradient = gradient;
    return run_check(check_gradient, run);
  };
  EXPECT_THAT(with(0, nullopt), Finds("missing", 1, 3));
  EXPECT_THAT(with(1, floats({0})), Finds("unexpected", 1, 3));
  EXPECT_THAT(with(0, floats({1, std::nan("")})), Finds("non-finite", 1, 3));
  EXPECT_THAT(with(0, floats({3, 5})), Finds("wrong", 1, 3));
}

TEST(Gradient, HasNoEvidenceIfEveryStepIsSkipped) {
  Evidence run = sound_run();
  for (Trace& trace : run.launches[0].traces) {
    for (Step& step : trace.steps) step.skipped = true;
  }
  EXPECT_TRUE(run_check(check_gradient, run).gap);
}

TEST(Gradient, TellsAClipBeforeUnscalingFromASecondUnscaling) {
  const auto cause = [](std::optional<double> limit) {
    Job job = toy_job();
    job.precision = Precision::fp16;
    job.loss_scale.initial = 1024;
    Evidence run = sound_run(job);
    run.launches[0].job.clip_norm = limit;
    for (Trace& trace : run.launches[0].traces) {
      for (Step& step : trace.steps) {
        TensorData& gradient = *step.parameters[0].gradient;
        scale(gradient, (limit ? *limit / norm(gradient.values()) : 1) / 1024);
      }
    }
    return run_check(check_gradient, run).findings.at(0).likely;
  };
  EXPECT_THAT(cause(0.001), testing::HasSubstr("clipped before they were unscaled"));
  EXPECT_THAT(cause(std::nullopt), testing::HasSubstr("unscaled twice"));
}

TEST(Update, HoldsForASoundRun) { EXPECT_THAT(run_check(check_update, sound_run()), Holds()); }

TEST(Update, SeesWeightsThatDoNotFollowFromTheGradient) {
  Evidence run = sound_run();
  scale(step_of(run, 1, 3).parameters[0].after, 1.00001);
  EXPECT_THAT(run_check(check_update, run), Finds("wrong", 1, 3));
}

TEST(Update, AllowsForTheRoundingOfAStepThatCancelsAWeight) {
  const auto leaving = [](double rest) {
    Evidence run = sound_run();
    Step& step = step_of(run, 1, 3);
    ParameterStep& weight = step.parameters[0];
    weight.gradient = weight.after = weight.before;
    scale(*weight.gradient, 1 / step.learning_rate);
    scale(weight.after, rest);
    return run_check(check_update, run);
  };
  EXPECT_THAT(leaving(0x1p-23), Holds());  // The last bit of the old weight.
  EXPECT_THAT(leaving(1e-5), Finds("wrong", 1, 3));
}

TEST(Update, SeesAParameterMoveWithoutAGradient) {
  Evidence run = sound_run();
  step_of(run, 0, 3).parameters[1].after = floats({6.99});
  EXPECT_THAT(run_check(check_update, run), Finds("wrong", 0, 3));
}

TEST(Update, SeesWeightsChangeOutsideAStep) {
  Evidence run = sound_run();
  ParameterStep& unused = step_of(run, 0, 3).parameters[1];
  unused.before = unused.after = floats({8});
  EXPECT_THAT(run_check(check_update, run), Finds("changed-between-steps", 0, 3));

  run = sound_run();
  run.inputs.weights[1].second = floats({8});
  EXPECT_THAT(run_check(check_update, run), Finds("changed-between-steps", 0, 0));
}

TEST(Update, HoldsTheLearningRateToTheSchedule) {
  Evidence run = sound_run();
  run.launches[0].job.schedule.decay = Decay::linear;
  EXPECT_THAT(run_check(check_update, run), Finds("learning-rate", 0, 1));
}

TEST(Update, AllowsASkipOnlyForAnOverflowAndOnAllRanks) {
  Job job = toy_job();
  job.precision = Precision::fp16;
  const auto skipping = [&](std::initializer_list<int> ranks, double loss_scale) {
    job.loss_scale.initial = loss_scale;
    Evidence run = sound_run(job);
    for (const int rank : ranks) {
      Step& step = step_of(run, rank, 3);
      step.skipped = true;
      step.parameters[0].after = step.parameters[0].before;
    }
    return run_check(check_update, run);
  };
  EXPECT_THAT(skipping({0, 1}, 0x1p20), Holds());
  EXPECT_THAT(skipping({0, 1}, 0x1p10), Finds("needless-skip", 0, 3));
  EXPECT_THAT(skipping({1}, 0x1p20), Finds("partial-skip", 1, 3));
}

TEST(Update, TakesAnyLossScaleThatMovesTheRightWay) {
  Job job = toy_job();
  job.ranks = 1;
  job.precision = Precision::fp16;
  job.loss_scale = {.initial = 0x1p20, .growth_interval = 2};
  const auto with_scales = [&](const std::vector<std::optional<double>>& scales) {
    Evidence run = sound_run(job);
    std::vector<Step>& steps = run.launches[0].traces[0].steps;
    steps.insert(steps.begin(), steps.front());
    steps[0].skipped = true;
    steps[0].parameters[0].after = steps[0].parameters[0].before;
    for (std::size_t i = 0; i < scales.size(); ++i) steps[i].loss_scale = scales[i];
    return run_check(check_update, run);
  };
  EXPECT_THAT(with_scales({0x1p20, 0x1p19, 0x1p19, 0x1p20, 0x1p20}), Holds());
  EXPECT_THAT(with_scales({0x1p21, 0x1p21, 0x1p21, 0x1p21, 0x1p21}), Holds());
  EXPECT_THAT(with_scales({0x1p20, 0x1p21, 0x1p21, 0x1p21, 0x1p21}), Finds("loss-scale", 0, 1));
  EXPECT_THAT(with_scales({0x1p20, 0x1p19, 0x1p19, 0x1p18}), Finds("loss-scale", 0, 3));
  EXPECT_THAT(with_scales({1}).findings, testing::Contains(Is("loss-scale", 0, 0)));
  EXPECT_THAT(with_scales({0x1p20, nullopt}), Finds("loss-scale", 0, 1));
}

TEST(Update, StartsFromEmptyOptimizerState) {
  Evidence run = sound_run();
  step_of(run, 1, 0).parameters[1].state_before["momentum_buffer"] = floats({1});
  EXPECT_THAT(run_check(check_update, run).findings,
              testing::Contains(Is("changed-between-steps", 1, 0)));
}

TEST(Update, AllowsForAnyOrderOfAddingTheReplicasHalfGradients) {
  Job job = toy_job();
  job.strategy = Strategy::dp;
  job.precision = Precision::fp16_weights;
  const auto skipping_at = [&](double loss_scale) {
    Evidence run = sound_run(job);
    Step& step = step_of(run, 0, 3);
    step.skipped = true;
    step.loss_scale = loss_scale;
    // These samples' terms for w[0] are -0.087, -0.082 and 0.027. Times 1.1 and a scale of 4e5,
    // their sum fits in a half, but that of the first two does not.
    step.parameters[0].before = step.parameters[0].after = floats({0.74, 0});
    step.micro_batches = {{.ids = {0}}, {.ids = {21}}, {.ids = {6}}};
    return run_check(check_update, run).findings;
  };
  const auto is_needless = testing::Field(&Finding::kind, "needless-skip");
  EXPECT_THAT(skipping_at(4e5), testing::Not(testing::Contains(is_needless)));
  EXPECT_THAT(skipping_at(3e5), testing::Contains(is_needless));
}

TEST(Optimizers, FollowTheirDefinitions) {
  OptimizerSpec spec{.algorithm = Algorithm::sgd, .weight_decay = 0.5, .momentum = 0.5};
  const ParameterState sgd =
      apply_update(spec, 0.25, {{2}, {{"momentum_buffer", {4}}}}, {1}, Arithmetic::exact);
  EXPECT_THAT(sgd.state.at("momentum_buffer"), ElementsAre(4));  // 0.5 * 4 + (1 + 0.5 * 2)
  EXPECT_THAT(sgd.weights, ElementsAre(1));

  spec.algorithm = Algorithm::adamw;  // Its first step is the learning rate, against the sign.
  const ParameterState adamw = apply_update(spec, 0.25, {{2}, {}}, {-3}, Arithmetic::exact);
  EXPECT_THAT(adamw.weights, ElementsAre(DoubleNear((2 * 0.875) + 0.25, 1e-8)));
  EXPECT_THAT(adamw.state.at("exp_avg_sq"), ElementsAre(DoubleNear(0.009, 1e-12)));
}

TEST(Optimizers, WarmUpAndThenDecay) {
  Job job = toy_job();
  job.optimizer.learning_rate = 6;
  job.schedule = {.decay = Decay::linear, .warmup_steps = 2};
  Values rates;
  for (const int update : {0, 1, 2, 3}) rates.push_back(scheduled_learning_rate(job, update));
  EXPECT_THAT(rates, ElementsAre(2, 4, 6, 3));
}

Job validating_job() {
  Job job = unequal_job();
  job.validation = ValidationSpec{.samples_per_rank = 4};
  return job;
}

TEST(Metrics, HoldsForASoundRunAndAppliesOnlyWithValidation) {
  EXPECT_THAT(run_check(check_metrics, sound_run(validating_job())), Holds());
  EXPECT_FALSE(run_check(check_metrics, sound_run()).applies);
}

TEST(Metrics, NamesTheUsualReductions) {
  Evidence run = sound_run(validating_job());
  const double first = run.main().traces[0].evaluations[0].loss;
  const double second = run.main().traces[1].evaluations[0].loss;
  const auto claiming = [&](double value) {
    claim_of(run, 1, "val_loss", 0).value = scalar(value);
    return run_check(check_metrics, run);
  };
  EXPECT_THAT(claiming(first + second), Finds("summed", 1, 0));
  EXPECT_THAT(claiming(first), Finds("one-shard", 1, 0));
  EXPECT_THAT(claiming((first + second) / 2), Finds("mean-of-shards", 1, 0));
  EXPECT_THAT(claiming(std::nan("")), Finds("wrong", 1, 0));
}

TEST(Metrics, ComputesTheAucOfTheWholeSet) {
  Job job = toy_job();
  job.validation = ValidationSpec{.samples_per_rank = 3, .auc = true};
  Evidence run = sound_run(job);
  run.launches[0].traces[0].finished = false;  // So that later validations are not missed.
  // Samples 32 to 37 score -0.60, -1.50, -0.56, 1.36, 2.48 and 1.79. The positives, 33 and 36, are
  // above none and all of the four negatives.
  run.launches[0].traces[0].claims.push_back({"val_auc", scalar(0.5), 0});
  EXPECT_THAT(run_check(check_metrics, run), Holds());
  claim_of(run, 0, "val_auc", 0).value = scalar(0.625);
  EXPECT_THAT(run_check(check_metrics, run), Finds("wrong", 0, 0));
}

}  // namespace
}  // namespace rankcheck
