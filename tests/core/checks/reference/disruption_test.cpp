// What the checks make of disrupted launches, and of the job's rarer features.
#include <csignal>

#include "harness/checks/liveness/trainer_ranks.h"
#include "harness/job/job_rules.h"
#include "tests/core/checks/reference/toy.h"

namespace rankcheck {
namespace {

using std::nullopt;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// Rank 1 of 2 was killed in step 2 of 4, just after a save, and rank 0 threw.
class Killed : public testing::Test {
 protected:
  Killed() {
    job.checkpoint.emplace();
    run = sound_run(job);
    Launch& launch = run.launches.emplace_back(sound_launch(job, LaunchKind::disrupted));
    launch.disruption = Disruption{.kind = DisruptionKind::kill, .step = 2};
    launch.files.erase("checkpoint-4.pt");
    launch.outcome = {{{0, Ending::threw, 0}, {1, Ending::signalled, SIGKILL}},
                      nullopt,
                      {{"checkpoint-2.pt", 2}}};
    for (Trace& trace : launch.traces) {
      trace.steps.resize(2);
      trace.checkpoints.resize(1);
      trace.finished = false;
    }
    launch.traces[0].error = "Connection closed by peer";
    launch.traces[1].disruption = "was killed";
  }

  Launch& launch() { return run.launches[1]; }

  void survivor_ends(Ending ending) {
    launch().outcome.ends[0].ending = ending;
    launch().traces[0].error.reset();
    launch().traces[0].finished = ending == Ending::returned;
  }

  Launch& recover() {
    job.checkpoint->resume_step = 2;
    return run.launches.emplace_back(sound_launch(job, LaunchKind::recovered));
  }

  [[nodiscard]] Judgement judged() const { return judge(run, ToyOracle(job)); }

  Job job = toy_job();
  Evidence run;
};

TEST_F(Killed, AndAllIsWellIfThePeerFailsAndTheRunRecovers) {
  recover();
  EXPECT_THAT(judged().findings, IsEmpty());
  EXPECT_THAT(judged().gaps, IsEmpty());
  EXPECT_THAT(judged().judged, testing::Contains(Check::resume));
}

TEST_F(Killed, AndAPeerThatReturnsOrExitsWithZeroHidesIt) {
  for (const Ending ending : {Ending::returned, Ending::exited}) {
    survivor_ends(ending);
    EXPECT_THAT(run_check(check_completion, run), Finds("false-success", 0, 2));
  }
}

TEST_F(Killed, AndAPeerThatGoesOnAloneHidesItToo) {
  survivor_ends(Ending::returned);
  launch().traces[0].steps = run.main().traces[0].steps;
  EXPECT_THAT(run_check(check_completion, run), Finds("false-success", 0, 4));
}

TEST_F(Killed, OrItsDiskIsFullAndItIsBlamedForReturningBeforeAPeerThatWaitsIs) {
  launch().disruption->kind = DisruptionKind::full_disk;
  launch().outcome.ends[1] = {1, Ending::returned, 0};
  launch().traces[1].finished = true;
  survivor_ends(Ending::stopped);
  EXPECT_THAT(run_check(check_completion, run), Finds("false-success", 1, 2));
}

TEST_F(Killed, AndAPeerThatNeverEndsTimesOut) {
  survivor_ends(Ending::stopped);
  EXPECT_THAT(run_check(check_completion, run), Finds("timeout", 0, 2));
}

TEST_F(Killed, AndAPeerMayWaitForItOnlyUnderNccl) {
  survivor_ends(Ending::stopped);
  launch().traces[1].collectives.pop_back();
  EXPECT_THAT(run_check(check_completion, run), Finds("timeout", 0, 2));
  launch().job.backend = Backend::nccl;
  EXPECT_THAT(run_check(check_completion, run), Holds());
}

TEST_F(Killed, AndTheLatestCheckpointMustBeWhole) {
  EXPECT_THAT(run_check(check_checkpoint, run), Holds());
  std::string& bytes = launch().files.at("checkpoint-2.pt");
  for (const std::size_t size : {bytes.size() - 1, std::size_t{0}}) {
    bytes.resize(size);
    EXPECT_THAT(run_check(check_checkpoint, run), Finds("torn", 1, 2));
  }
}

TEST_F(Killed, AndAFolderMustHaveAllItsFiles) {
  launch().outcome.latest->path = "folder";
  launch().files["folder/model"] = run.launches[0].files["folder/model"] =
      launch().files.at("checkpoint-2.pt");
  EXPECT_THAT(run_check(check_checkpoint, run), Holds());
  run.launches[0].files["folder/scheduler"] = "state";
  EXPECT_THAT(run_check(check_checkpoint, run).findings.at(0).message,
              HasSubstr("it lacks folder/scheduler"));
}

TEST_F(Killed, AndACheckpointThatWasReportedMustExist) {
  launch().outcome.latest.reset();
  EXPECT_THAT(run_check(check_checkpoint, run), Finds("missing", 0, 2));
}

TEST_F(Killed, AndASaveInTheBackgroundMayBeLostUnlessTheTrainerReturned) {
  launch().outcome.latest.reset();
  launch().job.checkpoint->background = true;
  EXPECT_THAT(run_check(check_checkpoint, run), Holds());
  survivor_ends(Ending::returned);
  EXPECT_THAT(run_check(check_checkpoint, run), Finds("missing", 0, 2));
}

TEST_F(Killed, OrAskedToStopWhenEndingEarlyIsFineButNotForAFullDisk) {
  survivor_ends(Ending::returned);
  launch().outcome.ends[1] = {1, Ending::returned, 0};
  launch().traces[1].finished = true;
  launch().disruption->kind = DisruptionKind::sigterm;
  EXPECT_THAT(run_check(check_completion, run), Holds());
  launch().disruption->kind = DisruptionKind::full_disk;
  EXPECT_THAT(run_check(check_completion, run), Finds("false-success", 0, 2));
}

TEST_F(Killed, AndTheRecoveryStartsFromWhatThatLaunchSaved) {
  recover();
  for (Trace& trace : launch().traces) trace.steps[1].parameters[0].after = floats({1, 1});
  EXPECT_THAT(run_check(check_resume, run), Finds("weights", 0, 0));
}

TEST_F(Killed, AndATornCheckpointIsOneFindingWhateverBecomesOfTheRecovery) {
  recover().traces[0].error = "unexpected end of file";
  launch().files.at("checkpoint-2.pt").clear();
  EXPECT_THAT(judged().findings, ElementsAre(Is("torn", 1, 2)));
}

TEST(Disruption, ThatNeverStruckIsNoPass) {
  Evidence run = sound_run();
  run.launches[0].disruption = Disruption{.kind = DisruptionKind::slow_rank};
  EXPECT_THAT(run_check(check_completion, run).gap.value_or(""),
              HasSubstr("slow-rank never struck"));

  run = sound_run();
  run.launches.push_back(sound_launch(toy_job(), LaunchKind::disrupted));
  run.launches[1].disruption.emplace();
  EXPECT_THAT(run_check(check_completion, run).gap.value_or(""), HasSubstr("kill never struck"));
}

TEST(Disruption, ByAnInfinityExcusesThatStepsSkipAndNoOther) {
  Evidence run = sound_run();
  for (const int rank : {0, 1}) {
    Step& last = step_of(run, rank, 3);
    last.skipped = true;
    last.parameters[0].after = last.parameters[0].before;
  }
  run.launches[0].disruption = Disruption{.kind = DisruptionKind::infinity};
  Trace& victim = run.launches[0].traces[1];
  victim.disruption = "got an infinity";
  victim.disrupted_step = 3;
  EXPECT_THAT(run_check(check_update, run), Holds());
  victim.disrupted_step = 2;
  EXPECT_THAT(run_check(check_update, run), Finds("needless-skip", 0, 3));
}

TEST(Buffers, FollowTheGlobalBatchAndAreReplicated) {
  Evidence run = sound_run();
  run.inputs.weights.emplace_back(kToyBuffer, floats({16}));
  for (Trace& trace : run.launches[0].traces) {
    for (Step& step : trace.steps)
      step.buffers = {{kToyBuffer, floats({16}), nullopt, floats({16})}};
  }
  EXPECT_THAT(run_check(check_update, run), Holds());
  step_of(run, 1, 3).buffers[0].after = floats({8});
  EXPECT_THAT(run_check(check_update, run), Finds("buffers", 1, 3));
  EXPECT_THAT(run_check(check_replicas, run), Finds("weights", 1, 3));

  // Buffers that differ take no right answer away from the later steps.
  step_of(run, 1, 1).buffers[0].before = floats({8});
  step_of(run, 1, 2).micro_batches[0].loss += 1;
  EXPECT_THAT(run_check(check_loss, run), Finds("forward", 1, 2));
}

/// Every sample is stored as two zeros, and each rank's batch in each step has noise of its own.
Evidence augmented_run() {
  Job job = toy_job();
  job.data.augment = true;
  job.checkpoint.emplace().resume_step = 2;
  Evidence run = sound_run(job);
  run.inputs.features = floats(Values(64));
  run.inputs.features.shape = {32, 2};
  for (Launch& launch : run.launches) {
    for (const int rank : {0, 1}) {
      double step = launch.steps_before();
      for (Step& each : launch.traces[rank].steps)
        each.micro_batches[0].inputs = floats({1.0 + rank, step++});
    }
  }
  return run;
}

TEST(Augmentation, DiffersByRankAndStep) {
  Evidence run = augmented_run();
  run.launches.pop_back();
  EXPECT_THAT(run_check(check_data, run), Holds());
  step_of(run, 1, 2).micro_batches[0].inputs = step_of(run, 0, 1).micro_batches[0].inputs;
  EXPECT_THAT(run_check(check_data, run), Finds("same-noise", 1, 2));
  step_of(run, 0, 0).micro_batches[0].inputs = floats({0, 0});
  EXPECT_THAT(run_check(check_data, run), Finds("not-augmented", 0, 0));
}

TEST(Augmentation, IsTheSameAfterAResume) {
  Evidence run = augmented_run();
  EXPECT_THAT(run_check(check_resume, run), Holds());
  run.launches[1].traces[1].steps[0].micro_batches[0].inputs = floats({9, 9});
  EXPECT_THAT(run_check(check_resume, run), Finds("random-state", 1, 0));
}

TEST(ResumeOnMoreRanks, KeepsTheGlobalBatches) {
  Job job = toy_job();
  job.checkpoint.emplace().resume_step = 2;
  job.checkpoint->resume_ranks = ResumeRanks::more;
  Evidence run = sound_run(job);
  run.launches[1] = sound_launch(resumed_job(job), LaunchKind::resumed);
  ASSERT_EQ(run.launches[1].processes(), 4);
  EXPECT_THAT(run_check(check_resume, run), Holds());
  run.launches[1].traces[3].steps[1].micro_batches[0].ids[0] = 0;
  EXPECT_THAT(run_check(check_resume, run), Finds("order", nullopt, 1));
}

TEST(Exhibits, HaveEachStepsFiguresOnlyWhereThereIsAFinding) {
  Evidence run = sound_run();
  const ToyOracle oracle(run.job());
  EXPECT_THAT(judge(run, oracle).exhibits.steps, IsEmpty());
  TensorData& gradient = *step_of(run, 1, 2).parameters[0].gradient;
  gradient = floats({3 * gradient.values()[0], 3 * gradient.values()[1]});
  const std::vector<StepFigures> steps = judge(run, oracle).exhibits.steps;
  ASSERT_EQ(steps.size(), 4);
  EXPECT_LT(steps[1].gradient_error, steps[1].gradient_tolerance);
  EXPECT_NEAR(steps[2].gradient_error.value(), 2, 1e-5);
  EXPECT_NEAR(steps[2].loss.value(), steps[2].oracle_loss.value(), 1e-5);
}

std::optional<Lineup> line_up(const std::vector<Trace>& traces) {
  return snapshot_of(traces, std::vector<RankEnd>(traces.size())).lineup();
}

TEST(Exhibits, LineTheCollectivesUpAtTheFirstMismatch) {
  Evidence run = sound_run();
  std::vector<Trace>& traces = run.launches[0].traces;
  EXPECT_FALSE(line_up(traces));
  traces[1].collectives.resize(3);
  traces[1].collectives[2].operation = "broadcast";
  const Lineup lineup = line_up(traces).value();
  EXPECT_EQ(lineup.mismatch, 2);
  EXPECT_THAT(lineup.ranks, ElementsAre(0, 1));
  EXPECT_EQ(lineup.calls[0].size(), 4);
  EXPECT_EQ(lineup.calls[1].back(), "broadcast(float32[2])");
}

TEST(Exhibits, KeepGroupsOfOneNameApart) {
  std::vector<Trace> traces(4);
  for (int rank = 0; rank < 4; ++rank) {
    traces[rank].collectives = {{.operation = rank == 3 ? "broadcast" : "barrier",
                                 .group = "pair",
                                 .group_size = 2,
                                 .members = {rank / 2 * 2, (rank / 2 * 2) + 1}}};
  }
  EXPECT_THAT(line_up(traces).value().ranks, ElementsAre(2, 3));
}

}  // namespace
}  // namespace rankcheck
