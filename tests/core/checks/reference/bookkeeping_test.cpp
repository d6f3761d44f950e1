// The checks that compare exactly: replicas, placement, data, checkpoint and resume.
#include "tests/core/checks/reference/toy.h"

namespace rankcheck {
namespace {

using std::nullopt;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Replicas, HoldsForASoundRunAndNeedsTwoRanks) {
  EXPECT_THAT(run_check(check_replicas, sound_run()), Holds());
  Job alone = toy_job();
  alone.ranks = 1;
  EXPECT_FALSE(run_check(check_replicas, sound_run(alone)).applies);
}

TEST(Replicas, ComparesEverythingThatIsReplicated) {
  const auto after = [](void (*change)(Step&)) {
    Evidence run = sound_run();
    change(step_of(run, 1, 2));
    return run_check(check_replicas, run);
  };
  EXPECT_THAT(after([](Step& step) {  // A hash that ignores order would miss this.
                const Values w = step.parameters[0].after.values();
                step.parameters[0].after = floats({w[1], w[0]});
              }),
              Finds("weights", 1, 2));
  EXPECT_THAT(after([](Step& step) { step.parameters[0].state_after["exp_avg"] = floats({1, 1}); }),
              Finds("optimizer-state", 1, 2));
  EXPECT_THAT(after([](Step& step) { step.learning_rate *= 2; }), Finds("learning-rate", 1, 2));
  EXPECT_THAT(after([](Step& step) { step.loss_scale = 2; }), Finds("loss-scale", 1, 2));
}

TEST(Placement, HoldsForASoundRun) {
  EXPECT_THAT(run_check(check_placement, sound_run()), Holds());
}

TEST(Placement, SeesAFallBackToTheCpu) {
  Evidence run = sound_run();
  run.launches[0].traces[1].devices = {"cuda:1"};
  EXPECT_THAT(run_check(check_placement, run), Finds("wrong-device", 1, 0));

  run.launches[0].traces[1].collectives[0].refused = true;  // It was not a Gloo group's.
  EXPECT_THAT(run_check(check_placement, run).findings,
              ElementsAre(Is("wrong-device", 1, 0), Is("collective-operand", 1, 0)));
}

TEST(Placement, SeesOptimizerStateOnAnotherDevice) {
  Evidence run = sound_run();
  TensorData& state = step_of(run, 0, 1).parameters[0].state_after["exp_avg"] = floats({1, 1});
  state.device = "cuda:0";
  EXPECT_THAT(run_check(check_placement, run), Finds("wrong-device", 0, 1));
}

TEST(Placement, SeesMixedPrecisionThatNeverBegan) {
  Job job = toy_job();
  job.precision = Precision::bf16;
  EXPECT_THAT(run_check(check_placement, sound_run(job)), Finds("wrong-dtype", 0, 0));
}

TEST(Placement, SeesADeviceThatDoesNothing) {
  Evidence run = sound_run();
  run.launches[0].traces[0].devices = {"cpu", "cuda:1"};
  EXPECT_THAT(run_check(check_placement, run), Finds("idle-device", 0, 0));
}

Job shuffling_job() {
  Job job = toy_job();
  job.data.shuffle = true;
  return job;
}

TEST(Data, HoldsForSoundRuns) {
  EXPECT_THAT(run_check(check_data, sound_run()), Holds());
  Job uneven = shuffling_job();
  uneven.data.extra_samples = 1;
  uneven.accumulation = 2;
  EXPECT_THAT(run_check(check_data, sound_run(uneven)), Holds());
}

TEST(Data, SeesShardsThatOverlap) {
  Evidence run = sound_run();
  step_of(run, 1, 2).micro_batches = step_of(run, 0, 2).micro_batches;
  EXPECT_THAT(run_check(check_data, run).findings,
              ElementsAre(Is("duplicated", nullopt, 2), Is("missed", nullopt, 2)));
}

TEST(Data, HoldsTheRunToTheJobsShape) {
  Evidence run = sound_run();
  run.launches[0].traces[1].steps.pop_back();
  EXPECT_THAT(run_check(check_data, run), Finds("step-count", 1, nullopt));

  run = sound_run();
  run.launches[0].job.data.batch_size = 4;
  run.launches[0].job.accumulation = 2;
  EXPECT_THAT(run_check(check_data, run), Finds("batch-size", 0, 0));

  run = sound_run();
  step_of(run, 1, 1).micro_batches[0].ids.back() = 99;
  EXPECT_THAT(run_check(check_data, run).findings, Contains(Is("unknown-sample", 1, 1)));
}

TEST(Data, ShufflesIfAndOnlyIfTheJobDoes) {
  Evidence run = sound_run(shuffling_job());
  run.launches[0].job.data.shuffle = false;
  EXPECT_THAT(run_check(check_data, run), Finds("reordered", 0, 0));

  run = sound_run();
  run.launches[0].job.data.shuffle = true;
  EXPECT_THAT(run_check(check_data, run), Finds("not-shuffled", nullopt, 0));
}

TEST(Data, DoesNotBlameAnOrderThatChanceCanGive) {
  Job tiny = toy_job();
  tiny.data.samples_per_rank = 3;
  Evidence run = sound_run(tiny);
  run.launches[0].job.data.shuffle = true;
  EXPECT_THAT(run_check(check_data, run), Holds());
}

TEST(Data, SeesAnEpochRepeatItsOrder) {
  Evidence run = sound_run(shuffling_job());
  for (Trace& trace : run.launches[0].traces) std::copy_n(trace.steps.begin(), 2, &trace.steps[2]);
  EXPECT_THAT(run_check(check_data, run), Finds("same-order", nullopt, 2));
}

TEST(Data, ComparesSeeds) {
  Job job = shuffling_job();
  job.data.compare_seeds = true;
  Evidence run = sound_run(job);
  EXPECT_THAT(run_check(check_data, run), Holds());
  run.launches[1].traces = run.launches[0].traces;
  EXPECT_THAT(run_check(check_data, run), Finds("seed-ignored", nullopt, 0));
}

class Checkpoint : public testing::Test {
 protected:
  static Job saving_job() {
    Job job = toy_job();
    job.checkpoint.emplace();
    return job;
  }
  [[nodiscard]] CheckResult result() const { return run_check(check_checkpoint, run); }

  Evidence run = sound_run(saving_job());
  Launch& launch = run.launches[0];
};

TEST_F(Checkpoint, HoldsForASoundRun) { EXPECT_THAT(result(), Holds()); }

TEST_F(Checkpoint, MayBeAFolder) {
  launch.files["checkpoint-4/all"] = launch.files.extract("checkpoint-4.pt").mapped();
  for (Trace& trace : launch.traces) trace.checkpoints[1].path = "checkpoint-4";
  EXPECT_THAT(result(), Holds());
}

TEST_F(Checkpoint, MustExistOnceReported) {
  launch.files.erase("checkpoint-2.pt");
  EXPECT_THAT(result(), Finds("missing", 0, 2));
}

TEST_F(Checkpoint, MustBeSavedAtLeastAsOftenAsTheJobAsks) {
  launch.job.checkpoint->every_steps = 1;
  EXPECT_THAT(result(), Finds("missing", nullopt, 1));
  launch.job.checkpoint->every_steps = 4;
  EXPECT_THAT(result(), Holds());
}

TEST_F(Checkpoint, MayHaveAnyNameAndOtherFilesBesideIt) {
  launch.files["step_000004.pt"] = launch.files.extract("checkpoint-4.pt").mapped();
  for (Trace& trace : launch.traces) trace.checkpoints[1].path = "step_000004.pt";
  launch.files["latest"] = "step_000004.pt";
  EXPECT_THAT(result(), Holds());
}

TEST_F(Checkpoint, IsJudgedByItsCopyOnceALaterOneHasReplacedIt) {
  launch.copies[2]["last.pt"] = launch.files["checkpoint-2.pt"];
  launch.files = {{"last.pt", launch.files["checkpoint-4.pt"]}};
  for (Trace& trace : launch.traces)
    trace.checkpoints[0].path = trace.checkpoints[1].path = "last.pt";
  EXPECT_THAT(result(), Holds());
  launch.copies[2] = launch.files;
  EXPECT_THAT(result(), Finds("stale", 0, 2));
}

TEST_F(Checkpoint, HasOneNameOnAllRanks) {
  launch.traces[1].checkpoints[0].path = "other.pt";
  EXPECT_THAT(result(), Finds("names-differ", 1, 2));
}

TEST_F(Checkpoint, FollowsTheTemplate) {
  launch.job.checkpoint->name = "{epoch}-{val_loss}";
  launch.traces[1].claims.push_back({"val_loss", scalar(0.25), 2});
  ASSERT_THAT(result(), Finds("misnamed", 0, 2));
  EXPECT_THAT(result().findings[0].message, HasSubstr("not 0-0.2500"));
}

TEST_F(Checkpoint, HasOneWriter) {
  launch.traces[1].written_files = {"checkpoint-4.pt"};
  EXPECT_THAT(result(), Finds("several-writers", 1, nullopt));
}

TEST_F(Checkpoint, IsWhole) {
  launch.files["checkpoint-4.pt"].insert(0, "PK\x03\x04");
  EXPECT_THAT(result(), Finds("torn", 0, 4));
  launch.files["checkpoint-4.pt"] += "PK\x05\x06" + std::string(18, '\0');
  EXPECT_THAT(result(), Holds());
}

TEST_F(Checkpoint, HoldsTheStateOfItsStep) {
  step_of(run, 0, 3).parameters[0].state_after["exp_avg"] = floats({1, 2});
  EXPECT_THAT(result(), Holds());  // Only a resume needs the optimizer's.
  launch.job.checkpoint->resume_step = 2;
  EXPECT_THAT(result(), Finds("stale", 0, 4));
  launch.files["checkpoint-2.pt"] = launch.files["checkpoint-4.pt"];
  EXPECT_THAT(result(), Finds("stale", 0, 2));
}

TEST_F(Checkpoint, CannotPassWithoutTheShim) {
  launch.traces[1].watches_files = false;
  EXPECT_TRUE(result().gap);
}

class Resume : public testing::Test {
 protected:
  static Job resuming_job() {
    Job job = shuffling_job();
    job.checkpoint.emplace().resume_step = 2;
    return job;
  }
  [[nodiscard]] CheckResult result() const { return run_check(check_resume, run); }

  Evidence run = sound_run(resuming_job());
  std::vector<Step>& steps = run.launches[1].traces[1].steps;
};

TEST_F(Resume, HoldsForASoundRun) { EXPECT_THAT(result(), Holds()); }

TEST_F(Resume, RestoresWeights) {
  steps[0].parameters[0].before = run.inputs.weights[0].second;
  EXPECT_THAT(result(), Finds("weights", 1, 0));
}

TEST_F(Resume, RestoresOptimizerState) {
  step_of(run, 1, 1).parameters[0].state_after["exp_avg"] = floats({1, 2});
  EXPECT_THAT(result(), Finds("optimizer-state", 1, 0));
}

TEST_F(Resume, RestoresTheScheduleAndTheScaler) {
  steps[1].learning_rate = 1;
  steps[1].loss_scale = 65536;
  EXPECT_THAT(result().findings, ElementsAre(Is("learning-rate", 1, 1), Is("loss-scale", 1, 1)));
}

TEST_F(Resume, ContinuesTheOrderToTheEnd) {
  steps[0].micro_batches = step_of(run, 1, 0).micro_batches;
  steps.pop_back();
  EXPECT_THAT(result().findings, ElementsAre(Is("order", 1, 0), Is("step-count", 1, nullopt)));
}

TEST_F(Resume, CannotPassWithoutAResumedLaunch) {
  run.launches.pop_back();
  EXPECT_TRUE(result().gap);
}

TEST_F(Resume, IsReportedInTheStepsOfTheWholeJob) {
  steps[1].loss_scale = run.launches[1].traces[0].steps[1].loss_scale = 0.5;
  const Judgement judgement = judge(run, ToyOracle(run.job()));
  ASSERT_THAT(judgement.findings, ElementsAre(Is("loss-scale", 0, 3), Is("loss-scale", 0, 3)));
  EXPECT_EQ(judgement.findings[0].check, Check::update);
  EXPECT_EQ(judgement.findings[1].check, Check::resume);
  EXPECT_THAT(judgement.findings[0].message, HasSubstr("resumed launch"));
}

}  // namespace
}  // namespace rankcheck
