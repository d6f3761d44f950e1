// The checks of who got how far, completion and collectives, and the verdict of all together.
#include <csignal>

#include "harness/launch/supervise.h"
#include "harness/trace/excess.h"
#include "tests/core/checks/reference/toy.h"

namespace rankcheck {
namespace {

using std::nullopt;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// Three ranks that have each issued four all-reduces, and are still running.
class Running : public testing::Test {
 protected:
  Running() {
    Job job = toy_job();
    job.ranks = 3;
    run = sound_run(job);
    for (const int rank : {0, 1, 2}) end(rank, Ending::stopped);
  }

  Trace& trace(int rank) { return run.launches[0].traces[rank]; }

  void end(int rank, Ending ending, int code = 0) {
    run.launches[0].outcome.ends[rank] = {rank, ending, code};
    trace(rank).finished = ending == Ending::returned;
  }

  void fail(int rank, const std::string& error) {
    end(rank, Ending::threw);
    trace(rank).error = error;
  }

  Collective& issue(int rank, const std::string& operation, Shape shape = {2}) {
    trace(rank).ends_in_collective = true;
    return trace(rank).collectives.emplace_back(
        Collective{.operation = operation,
                   .group_size = 3,
                   .inputs = {{.dtype = "float32", .shape = std::move(shape)}},
                   .steps_done = 4});
  }

  [[nodiscard]] CheckResult completion() const { return run_check(check_completion, run); }
  [[nodiscard]] CheckResult collectives() const { return run_check(check_collectives, run); }
  [[nodiscard]] std::optional<Seconds> waits_for(const std::set<int>& blocked = {}) const {
    return patience(run.main().traces, run.main().outcome.ends, blocked);
  }

  Evidence run;
};

using Completion = Running;
using Collectives = Running;
using Supervisor = Running;

TEST_F(Completion, HoldsForASoundRun) {
  EXPECT_THAT(run_check(check_completion, sound_run()), Holds());
}

TEST_F(Completion, BlamesEachRankThatThrewAndNotTheOneThatWaits) {
  issue(0, "barrier");
  fail(1, "no name\nat line 3");
  fail(2, "no name");
  const CheckResult result = completion();
  ASSERT_THAT(result.findings, ElementsAre(Is("crash", 1, 4), Is("crash", 2, 4)));
  EXPECT_EQ(result.findings[0].message, "threw: no name");
  EXPECT_EQ(result.findings[0].detail, "at line 3");
}

TEST_F(Completion, BlamesADeadRankAndNotThoseItTookDown) {
  end(2, Ending::signalled, SIGSEGV);
  issue(0, "all_reduce");
  fail(0, "any words at all");
  ASSERT_THAT(completion(), Finds("crash", 2, 4));
  EXPECT_THAT(completion().findings[0].message, HasSubstr("signal 11"));

  fail(1, "not in a collective, so its own");
  EXPECT_THAT(completion().findings, ElementsAre(Is("crash", 1, 4), Is("crash", 2, 4)));
}

TEST_F(Completion, BlamesABrokenPipeOnlyIfNoPeerHasDied) {
  end(0, Ending::signalled, SIGPIPE);
  EXPECT_THAT(completion(), Finds("crash", 0, 4));
  end(1, Ending::exited, 0);
  EXPECT_THAT(completion(), Finds("early-exit", 1, 4));
}

TEST_F(Completion, DoesNotTakeStatusZeroForSuccess) {
  end(0, Ending::returned);
  end(1, Ending::exited, 0);
  end(2, Ending::returned);
  EXPECT_THAT(completion(), Finds("early-exit", 1, 4));
}

TEST_F(Completion, SaysWhoWaitsInWhichCollectiveAndForWhom) {
  issue(0, "all_reduce");
  issue(1, "all_reduce");
  end(2, Ending::returned);
  ASSERT_THAT(completion(), Finds("hang", 0, 4));
  EXPECT_EQ(completion().findings[0].detail,
            "ranks 0, 1: waiting in collective 4, all_reduce(float32[2]), for rank 2\n"
            "rank 2: finished, after 4 steps");
}

TEST_F(Completion, BlamesATimeoutOnTheRankThatOthersWaitFor) {
  issue(0, "all_reduce");
  issue(2, "all_reduce");
  run.launches[0].outcome.timed_out_after_s = 5;
  EXPECT_THAT(completion(), Finds("timeout", 1, 4));
}

TEST_F(Completion, HasNoVerdictOnABrokenTraceOrAnUnsupportedOperation) {
  for (const int rank : {0, 1, 2}) end(rank, Ending::returned);
  trace(1).finished = false;
  EXPECT_EQ(completion().gap, "rank 1's trace is cut off");

  fail(1, "not implemented");
  trace(1).unsupported = "aten::fancy";
  EXPECT_THAT(completion().gap.value_or(""), HasSubstr("aten::fancy"));
  EXPECT_THAT(completion().findings, IsEmpty());

  trace(0).damage = "line 3";
  EXPECT_THAT(completion().gap.value_or(""), HasSubstr("damaged"));
}

TEST_F(Collectives, HoldsForASoundRun) {
  EXPECT_THAT(run_check(check_collectives, sound_run()), Holds());
}

TEST_F(Collectives, ComparesOperationShapeDtypeAndOptions) {
  issue(0, "all_reduce");
  issue(1, "all_reduce");
  Collective& odd = issue(2, "all_reduce");
  EXPECT_THAT(collectives(), Holds());
  const Collective even = odd;
  const auto with = [&](void (*change)(Collective&)) {
    change(odd = even);
    return collectives();
  };
  EXPECT_THAT(with([](Collective& c) { c.operation = "broadcast"; }), Finds("mismatch", 2, 4));
  EXPECT_THAT(with([](Collective& c) { c.inputs[0].shape = {3}; }), Finds("mismatch", 2, 4));
  EXPECT_THAT(with([](Collective& c) { c.inputs[0].dtype = "int32"; }), Finds("mismatch", 2, 4));
  EXPECT_THAT(with([](Collective& c) { c.options = "max"; }), Finds("mismatch", 2, 4));
}

TEST_F(Collectives, MissesOneOnlyOnARankThatFinished) {
  issue(0, "barrier");
  EXPECT_THAT(collectives(), Holds());
  end(1, Ending::returned);
  EXPECT_THAT(collectives(), Finds("missing", 1, 4));
}

TEST_F(Collectives, KeepsGroupsAndPointToPointMessagesApart) {
  for (const int rank : {0, 2}) {
    Collective& pair = issue(rank, "broadcast");
    pair.group = "pair";
    pair.group_size = 2;
  }
  issue(0, "send");
  issue(1, "recv");
  for (const int rank : {0, 1, 2}) {
    issue(rank, "all_to_all_single", {rank + 1});
    end(rank, Ending::returned);
  }
  EXPECT_THAT(collectives(), Holds());
}

TEST_F(Collectives, KnowsAListedMemberThatHasIssuedNothing) {
  Collective& call = issue(0, "barrier");
  call.group = "pair";
  call.group_size = 2;
  end(2, Ending::returned);
  EXPECT_THAT(collectives(), Holds());
  call.members = {0, 2};
  EXPECT_THAT(collectives(), Finds("missing", 2, 4));
}

TEST_F(Collectives, ComparesTheRanksThatUseAGroupWhoseMembersAreNotListed) {
  for (const int rank : {0, 2}) {
    Collective& call = issue(rank, "broadcast", {rank + 1});
    call.group = "pair";
    call.group_size = 2;
  }
  EXPECT_THAT(collectives(), Finds("mismatch", 2, 4));
}

TEST_F(Collectives, PairsTransfersByTheirTagAndNotByTheirText) {
  Collective& send = issue(1, "send");
  send.peer = 0;
  send.tag = 7;
  Collective& receive = issue(0, "recv");
  receive.peer = 1;
  end(0, Ending::returned);
  EXPECT_THAT(collectives(), Finds("missing", 0, 4));
  receive.tag = 7;
  EXPECT_THAT(collectives(), Holds());
}

TEST_F(Completion, HoldsNoRankToAccountForTheMachinesLastMemory) {
  run.launches[0].outcome.ends[1] = runaway_end(1, Excess::last_memory);
  EXPECT_THAT(completion().findings, IsEmpty());
  EXPECT_THAT(completion().gap.value(), HasSubstr("out of memory"));
}

TEST_F(Supervisor, NeverGivesUpOnARankThatIsMerelySlow) {
  issue(0, "all_reduce");
  issue(1, "all_reduce");
  EXPECT_EQ(waits_for(), nullopt);
  issue(2, "all_reduce");
  end(0, Ending::returned);
  EXPECT_EQ(waits_for(), nullopt);
}

TEST_F(Supervisor, GivesUpSoonerWhenEveryLiveRankWaits) {
  issue(0, "barrier");
  fail(1, "no name");
  const std::optional<Seconds> with_rank_2_at_work = waits_for();
  issue(2, "barrier");
  ASSERT_TRUE(with_rank_2_at_work && waits_for());
  EXPECT_LT(*waits_for(), *with_rank_2_at_work);
}

TEST_F(Supervisor, GivesUpOnAMismatch) {
  issue(0, "all_reduce");
  issue(1, "broadcast");
  EXPECT_NE(waits_for(), nullopt);
}

TEST_F(Supervisor, GivesUpOnCrossedGroupsOnlyIfTheRanksAreBlocked) {
  for (const int rank : {0, 1}) {
    Collective& call = issue(rank, "barrier");
    call.group = std::to_string(rank);
    call.members = {0, 1};
  }
  EXPECT_EQ(waits_for(), nullopt);
  EXPECT_EQ(waits_for({0, 2}), nullopt);
  ASSERT_NE(waits_for({0, 1}), nullopt);
  EXPECT_LT(waits_for({0, 1, 2}), waits_for({0, 1}));
  EXPECT_THAT(completion().findings.at(0).likely, HasSubstr("different orders"));
}

TEST_F(Supervisor, FollowsSendsAndReceives) {
  issue(0, "recv").peer = 1;
  issue(1, "recv").peer = 2;
  EXPECT_EQ(waits_for({0, 1}), nullopt);
  issue(2, "send").peer = 0;
  EXPECT_NE(waits_for({0, 1, 2}), nullopt);
  EXPECT_THAT(completion().findings.at(0).message, HasSubstr("in transfer 0, recv("));
  issue(1, "send").peer = 0;
  EXPECT_EQ(waits_for({0, 1, 2}), nullopt);
}

TEST_F(Supervisor, PresumesNothingWhereARankReceivesFromAnySource) {
  issue(0, "recv");
  issue(1, "send").peer = 0;
  end(0, Ending::returned);
  EXPECT_EQ(waits_for({1, 2}), nullopt);
}

TEST_F(Collectives, MissesTheReceiveOfARankThatFinished) {
  issue(1, "send").peer = 0;
  end(0, Ending::returned);
  EXPECT_THAT(collectives().findings, ElementsAre(Is("missing", 0, 4)));
  EXPECT_EQ(waits_for(), nullopt);
  EXPECT_NE(waits_for({1}), nullopt);
  trace(1).ends_in_collective = false;
  EXPECT_THAT(collectives(), Holds());
}

TEST(Judge, PassesASoundRunOnAllElevenChecks) {
  Job job = toy_job();
  job.validation.emplace();
  job.checkpoint.emplace().resume_step = 2;
  const Judgement judgement = judge(sound_run(job), ToyOracle(job));
  EXPECT_THAT(judgement.findings, IsEmpty());
  EXPECT_THAT(judgement.gaps, IsEmpty());
  std::vector<Check> checks = all_values<Check>();
  std::erase(checks, Check::hardware);
  std::erase(checks, Check::streams);
  EXPECT_EQ(judgement.judged, checks);
}

TEST(Judge, LetsNoFindingHideOneOfAnotherKindInALaterLaunch) {
  Job job = toy_job();
  job.data.shuffle = job.data.compare_seeds = true;
  Evidence run = sound_run(job);
  run.launches[0].job.data.shuffle = false;
  run.launches[1].traces = run.launches[0].traces;
  EXPECT_THAT(judge(run, ToyOracle(job)).findings,
              ElementsAre(Is("reordered", 0, 0), Is("seed-ignored", nullopt, 0)));
}

TEST(Judge, NeverPassesATrainerThatDidNothing) {
  Evidence run = sound_run();
  for (Trace& trace : run.launches[0].traces) {
    trace = Trace();
    trace.finished = true;
  }
  const Judgement judgement = judge(run, ToyOracle(run.job()));
  EXPECT_THAT(judgement.findings, IsEmpty());
  EXPECT_THAT(judgement.gaps, ElementsAre(HasSubstr("no optimizer step")));
}

}  // namespace
}  // namespace rankcheck
