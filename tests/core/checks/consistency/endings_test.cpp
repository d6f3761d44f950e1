#include <fmt/format.h>
#include <gmock/gmock.h>

#include <csignal>

#include "tests/core/checks/consistency/written.h"

namespace rankcheck::watch {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kLostPeer =
    R"({"message": "RuntimeError: closed", "communicating": true, "source": "t.py:20", "time": 1})";
constexpr const char* kOwnError = R"({"message": "KeyError: 3", "source": "t.py:7", "time": 2})";

TEST(WatchedEndings, ACrashBlamesItsRankAndNotThoseThatLoseIt) {
  Written run;
  run.steps(2).call(0, "all_reduce").fails(0, kLostPeer).fails(1, kOwnError);
  const Finding finding = run.finding();
  EXPECT_EQ(finding.kind, "crash");
  EXPECT_EQ(finding.rank, 1);
  EXPECT_EQ(finding.step, 2);
  EXPECT_EQ(finding.source, "t.py:7");
  EXPECT_THAT(run.judge({"completion"}).gaps, Contains(HasSubstr("broke off")));
}

TEST(WatchedEndings, RanksThatFailAlikeAreOneFinding) {
  Written run(4);
  for (const int rank : {3, 1, 2}) run.fails(rank, kOwnError);
  EXPECT_EQ(run.observation.state(), RunState::failing);
  EXPECT_EQ(run.finding().rank, 1);
  EXPECT_THAT(run.finding().detail, HasSubstr("ranks 1 to 3"));
  EXPECT_THAT(run.finding().likely, HasSubstr("rank 0 alone"));
}

TEST(WatchedEndings, ADeathComesBeforeTheErrorsThatItCauses) {
  Written run;
  run.steps(1).ends(1, SIGSEGV).fails(0, kLostPeer);
  EXPECT_EQ(run.finding().rank, 1);
  EXPECT_THAT(run.finding().message, HasSubstr("signal 11"));
}

TEST(WatchedEndings, ARefusedHostTensorIsAPlacementFinding) {
  Written run;
  run.call(0, "all_reduce").event(0, "refused");
  run.fails(0, R"({"message": "No backend type associated with device type cpu",
                   "communicating": true})");
  EXPECT_EQ(run.kinds(), Kinds{"placement/collective-operand"});
}

TEST(WatchedEndings, AnErrorBehindACollectiveInFinallyIsTheCause) {
  Written run;
  run.call(0, "all_reduce").call(1, "barrier", fmt::format(R"({{"handling": {}}})", kOwnError));
  EXPECT_EQ(run.waits(0).waits(1).finding().source, "t.py:7");
}

TEST(WatchedEndings, AMismatchPointsAtTheLineThatOnlyOneRankRuns) {
  Written run;
  run.call(0, "barrier").call(1, "barrier");
  run.call(0, "broadcast", R"({"source": "t.py:30"})").call(1, "barrier").waits(0);
  EXPECT_EQ(run.observation.state(), RunState::running);
  EXPECT_EQ(run.waits(1).observation.state(), RunState::deadlocked);
  EXPECT_EQ(run.kinds(), Kinds{"collectives/mismatch"});
  EXPECT_EQ(run.finding().source, "t.py:30");
  EXPECT_THAT(run.finding().detail, HasSubstr("t.py:20 in f"));
  EXPECT_EQ(run.judge().exhibits.collectives->mismatch, 1);
}

TEST(WatchedEndings, ASlowRankIsNoDeadlockAndIsBlamedAtTheDeadline) {
  Written run;
  run.call(0, "barrier").waits(0).event(1, "stall", R"({"source": "t.py:40"})");
  EXPECT_EQ(run.observation.state(), RunState::running);
  const Finding finding = run.observation.judge("was still running", {}).findings.at(0);
  EXPECT_EQ(finding.kind, "timeout");
  EXPECT_EQ(finding.source, "t.py:40");
}

TEST(WatchedEndings, IdleRanksWithNothingPendingAreNoDeadlock) {
  Written run;
  run.call(0, "barrier").call(1, "barrier").waits(0).waits(1);
  EXPECT_EQ(run.observation.state(), RunState::running);
}

TEST(WatchedEndings, GroupsThatAreUsedInDifferentOrdersHang) {
  Written run(3);
  run.call(0, "barrier", R"({"group": "1", "members": [0, 1], "group_size": 2})");
  run.call(1, "barrier", R"({"group": "2", "members": [1, 2], "group_size": 2})");
  run.call(2, "barrier", R"({"group": "3", "members": [0, 2], "group_size": 2})");
  EXPECT_EQ(run.waits(0).waits(1).waits(2).kinds(), Kinds{"completion/hang"});
  EXPECT_EQ(run.observation.state(), RunState::deadlocked);
}

TEST(WatchedEndings, RanksThatAllReceiveHang) {
  Written run;
  run.call(0, "recv", R"({"peer": 1})").call(1, "recv", R"({"peer": 0})");
  EXPECT_EQ(run.waits(0).waits(1).kinds(), Kinds{"completion/hang"});
  EXPECT_EQ(run.observation.state(), RunState::stuck);
}

TEST(WatchedEndings, OnRealGpusOnlyATransferThatLacksItsOtherHalfIsPending) {
  const auto state = [](const char* second, const std::string& line) {
    Written run;
    run.call(0, "recv", R"({"peer": 1})").call(1, second, R"({"peer": 0})");
    for (const int rank : {0, 1}) {
      run.event(rank, "stall",
                R"({"waiting": true, "may_be_busy": true, "source": ")" + line + "\"}");
    }
    return run.observation.state();
  };
  EXPECT_EQ(state("send", "t.py:20"), RunState::running);  // NCCL connects the pair.
  EXPECT_EQ(state("recv", "t.py:20"), RunState::stuck);
  EXPECT_EQ(state("recv", "t.py:31"), RunState::unclear);  // They have gone on to other work.
}

TEST(WatchedEndings, TwoRanksOnOneGpuAreNamedInTheWordsOfOldAndNewNccl) {
  for (const char* words :
       {"Duplicate GPU detected", "Multiple Ranks are using the same GPU/Partition"}) {
    Written run(1);
    run.fails(0, fmt::format(R"({{"message": "DistBackendError: invalid usage\n{}"}})", words));
    EXPECT_EQ(run.kinds(), Kinds{"placement/wrong-device"});
  }
}

TEST(WatchedEndings, ARankThatFinishesEarlyIsMissedUnlessItWasStopped) {
  const auto kinds = [](const char* ending) {
    Written run;
    return run.steps(1).event(1, ending).ends(1).call(0, "barrier").fails(0, kLostPeer).kinds();
  };
  EXPECT_EQ(kinds("finish"), Kinds{"collectives/missing"});
  EXPECT_THAT(kinds("stop"), IsEmpty());
}

TEST(WatchedEndings, ARankThatEndsWithoutAWordIsNoPass) {
  Written run;
  run.steps(1).event(0, "finish").ends(0).ends(1);
  EXPECT_THAT(run.judge().gaps, Contains(HasSubstr("cut off")));
}

TEST(WatchedEndings, ALaterRunThatEndsWithoutAWordIsNoPassEither) {
  Written run(1);
  run.steps(1).event(0, "finish");
  for (const char* event : {R"({"event": "start", "format": 1, "copy": 0, "rank": 0})",
                            R"({"event": "rank", "rank": 0, "size": 1})",
                            R"({"event": "optimizer", "optimizer": "o", "parameters": [{}]})",
                            R"({"event": "step", "optimizer": "o", "skipped": true})"}) {
    run.observation.add(1, read_event(Json::parse(event)));
  }
  run.observation.process_gone(1);
  EXPECT_THAT(run.ends(0).judge().gaps, Contains(HasSubstr("cut off")));
}

TEST(WatchedCollectives, ARefusedCallHasNoPlaceInTheSequence) {
  for (const char* refused : {"all_reduce", "broadcast"}) {
    for (const bool peer_is_first : {false, true}) {
      Written run;
      if (peer_is_first) run.call(0, "all_reduce");
      run.call(1, refused).event(1, "refused", R"({"unsent": true})");
      if (!peer_is_first) run.call(0, "all_reduce");
      run.call(1, "all_reduce").call(0, "barrier").call(1, "barrier");
      EXPECT_THAT(run.steps(1).finish().kinds(), IsEmpty()) << refused << peer_is_first;
    }
  }
}

TEST(WatchedCollectives, APeersCallsMayComeBetweenACallAndItsRefusal) {
  Written run;
  run.call(1, "broadcast");
  for (int i = 0; i < 20; ++i) run.call(0, "all_reduce");
  run.event(1, "refused", R"({"unsent": true})");
  for (int i = 0; i < 20; ++i) run.call(1, "all_reduce");
  EXPECT_THAT(run.steps(1).finish().kinds(), IsEmpty());
}

TEST(WatchedCollectives, ACallThatFailsForLackOfAPeerStillCounts) {
  Written run;
  run.steps(1).call(0, "all_reduce").event(0, "refused", R"({"unsent": false})");
  EXPECT_EQ(run.finish().kinds(), Kinds{"collectives/missing"});
}

TEST(WatchedCollectives, CallsCrossOnlyIfEachComesToWhatTheOtherHad) {
  const auto kinds = [](const std::vector<int>& first, const std::vector<int>& second) {
    Written run;
    for (std::size_t i = 0; i < first.size(); ++i) {
      run.call(0, "all_reduce", fmt::format(R"({{"labels": {{"key": {}}}}})", first[i]));
      run.call(1, "all_reduce", fmt::format(R"({{"labels": {{"key": {}}}}})", second[i]));
    }
    return run.kinds();
  };
  EXPECT_EQ(kinds({1, 2}, {2, 1}), Kinds{"collectives/order"});
  EXPECT_EQ(kinds({1, 2, 3}, {2, 3, 1}), Kinds{"collectives/order"});
  EXPECT_THAT(kinds({1, 2}, {1, 2}), IsEmpty());
  EXPECT_THAT(kinds({1, 1}, {2, 2}), IsEmpty());
  EXPECT_THAT(kinds({1, 2}, {2, 3}), IsEmpty());
}

}  // namespace
}  // namespace rankcheck::watch
