// Which ranks are tied together, and what each parameter is to them.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/core/checks/consistency/written.h"

namespace rankcheck::watch {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kFeedsLoss = R"("loss_exchanges": 1)";
constexpr const char* kFeedsNothing = R"("loss_exchanges": 0)";

/// Two ranks of a process group, with a random matrix and a constant vector, and no wrapper.
/// `use` is the vector's place in the forward pass.
Written group_of_two(const std::string& use = "{}") {
  Written run(2, /*ddp=*/false);
  for (const int rank : {0, 1}) {
    run.event(rank, "connected");
    run.event(rank, "optimizer",
              R"({"optimizer": "sgd", "parameters": [
        {"name": "matrix", "id": 1, "shape": [32, 16]},
        {"name": "vector", "id": 2, "shape": [16], "random": false, "first_use": )" +
                  use + "}]}");
  }
  return run;
}

Written& exchange(Written& run, const std::string& operation, const std::string& fields) {
  for (const int rank : {0, 1}) {
    run.call(rank, operation, R"({"exchange": {"sends": true, "receives": true, )" + fields + "}}");
  }
  return run;
}

/// The gradients differ. So do the weights, from the start or from the first step.
Written::Fields drifting(bool matrix_starts_equal, bool vector_starts_equal, const char* more) {
  return [=](int rank, int step) {
    const int own = (10 * step) + rank + 1;
    const auto before = [&](bool starts_equal) { return starts_equal && step == 0 ? 9 : own; };
    return fmt::format(
        R"({{"before": [{0}, {1}], "after": [{2}, {2}], "gradients": [{2}, {2}], {3}}})",
        before(matrix_starts_equal), before(vector_starts_equal), own + 10, more);
  };
}

TEST(WatchedTies, OnlyActivationsThatFeedTheLossTieRanksWithWeightsOfTheirOwn) {
  const auto kinds = [](const std::string& content, const char* use) {
    Written run = group_of_two();
    exchange(run, "all_reduce", R"("in_graph": true, "content": ")" + content + '"');
    return run.steps(3, drifting(false, false, use)).finish().kinds();
  };
  const Kinds apart = {"gradient/unsynchronized"};
  EXPECT_THAT(kinds("activations", kFeedsLoss), IsEmpty());
  EXPECT_EQ(kinds("activations", kFeedsNothing), apart);
  EXPECT_EQ(kinds("other", kFeedsLoss), apart);
  EXPECT_EQ(kinds("weights", kFeedsLoss), apart);  // Before the first step.
}

TEST(WatchedTies, ASendCountsByWhatItsSenderHadAndItsReceiverDid) {
  const auto kinds = [](const std::string& content) {
    Written run = group_of_two();
    run.call(1, "recv", R"({"peer": 0, "exchange": {"receives": true}})");
    run.call(0, "send",
             R"({"peer": 1, "exchange": {"sends": true, "content": ")" + content + "\"}}");
    return run.steps(3, drifting(true, true, kFeedsLoss)).finish().kinds();
  };
  EXPECT_THAT(kinds("activations"), IsEmpty());  // Two stages, from one seed.
  EXPECT_EQ(kinds("other"), Kinds{"gradient/unsynchronized"});
}

TEST(WatchedRoles, AConstantGoesByItsPlaceInTheForwardPass) {
  const auto judge = [](const std::string& use, const Ignored& ignored = {}) {
    Written run = group_of_two(R"({"is_known": true, )" + use + "}");
    exchange(run, "all_reduce", R"("in_graph": true, "content": "activations")");
    return run.steps(3, drifting(false, true, kFeedsLoss)).finish().judge(ignored);
  };
  for (const char* outside : {R"("after": "none")", R"("after": "combination", "adds": true)"}) {
    EXPECT_EQ(judge(outside).findings.at(0).tensor, "vector") << outside;
  }
  const Judgement bias = judge(R"("after": "weight", "weight": 1, "adds": true)");
  EXPECT_THAT(bias.findings, IsEmpty());
  EXPECT_THAT(bias.gaps, IsEmpty());
  for (const char* unclear : {R"("after": "weight", "weight": 1)", R"("after": "dispatch")"}) {
    EXPECT_THAT(judge(unclear).findings, IsEmpty()) << unclear;
    EXPECT_THAT(judge(unclear).gaps, Contains(HasSubstr("differ in vector"))) << unclear;
    EXPECT_THAT(judge(unclear, {"replicas"}).gaps, IsEmpty()) << unclear;
  }
}

TEST(WatchedRoles, ShardsThatSendTheSameOutputsAreCopies) {
  Written run = group_of_two();
  exchange(run, "all_reduce",
           R"("in_graph": true, "content": "activations", "weight": 1, "digest": 7)");
  run.steps(3, always(fmt::format("{{{}}}", kFeedsLoss))).finish();
  EXPECT_EQ(run.kinds(), Kinds{"replicas/copied-shards"});
}

TEST(WatchedRoles, DeclaredShardsMayStartEqualUnlessTheyAreRandom) {
  const auto kinds = [](bool random, bool follows_load) {
    Written run;
    for (const int rank : {0, 1}) {
      run.event(rank, "optimizer",
                fmt::format(R"({{"optimizer": "sgd", "follows_load": {}, "parameters": [
          {{"name": "w", "random": {}, "replicas": [{}], "partners": [0, 1]}}]}})",
                            follows_load, random, rank));
    }
    return run.steps(2).finish().kinds();
  };
  EXPECT_EQ(kinds(true, false), Kinds{"replicas/copied-shards"});
  EXPECT_THAT(kinds(false, false), IsEmpty());
  EXPECT_THAT(kinds(true, true), IsEmpty());
}

TEST(WatchedRoles, AdviceNamesNoSyncOnlyUnderDdp) {
  const auto advice = [](const std::string& layout) {
    Written run;
    for (const int rank : {0, 1}) {
      run.event(rank, "optimizer",
                R"({"optimizer": "sgd", "parameters": [{"name": "w")" + layout + "}]}");
    }
    return run.steps(3, rank_one_parts(1, R"({"gradients": [9, 8], "arrived": {"digest": 6}})"))
        .finish()
        .finding()
        .likely;
  };
  const std::string declared = R"(, "replicas": [0, 1], "partners": [0, 1])";
  EXPECT_THAT(advice(declared + R"(, "under_ddp": true)"), HasSubstr("no_sync"));
  EXPECT_THAT(advice(declared), testing::Not(HasSubstr("no_sync")));
  EXPECT_THAT(advice(""), testing::Not(HasSubstr("no_sync")));
}

}  // namespace
}  // namespace rankcheck::watch
