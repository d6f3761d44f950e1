#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/core/checks/consistency/written.h"

namespace rankcheck::watch {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

Written run_of(int steps, const std::string& fields, const char* ending = "finish") {
  Written run(1);
  run.steps(steps, always("{" + fields + "}")).event(0, ending).ends(0);
  return run;
}

const std::string& no_change() {
  static const std::string fields = R"("before": [1, 2], "after": [1, 2])";
  return fields;
}

constexpr const char* kNoGradient = R"("gradients": [0, 0], "arrived": {}, "used": {}, )";

TEST(WatchedLearning, SaysWhyNothingIsLearned) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {kNoGradient + no_change() + R"(, "passes": 0, "all_passes": 0)",
       "no backward pass ever runs"},
      {kNoGradient + no_change(), "no backward pass reaches"},
      {kNoGradient + std::string(R"("has_gradients": true)"), "every gradient is zero"},
      {no_change(), "no weight ever changes"}};
  for (const auto& [fields, why] : cases) {
    const Finding finding = run_of(3, fields).finding();
    EXPECT_EQ(finding.kind, "nothing-learned") << fields;
    EXPECT_THAT(finding.message, HasSubstr(why));
  }
}

TEST(WatchedLearning, AnOptimizerMayNeedNoGradientsAndASampleMayMissThem) {
  for (const char* more :
       {R"("passes": 0)", R"("has_gradients": true, "has_gradient_outside_sample": true)"}) {
    const Judgement judgement = run_of(3, kNoGradient + std::string(more)).judge();
    EXPECT_THAT(judgement.findings, IsEmpty()) << more;
    EXPECT_THAT(judgement.gaps, IsEmpty()) << more;
  }
}

TEST(WatchedLearning, ZeroGradientsInARunThatWasCutShortGiveNoVerdict) {
  const std::string zeros = kNoGradient + std::string(R"("has_gradients": true)");
  for (const Written& run : {run_of(1, zeros), run_of(5, zeros, "stop")}) {
    EXPECT_THAT(run.kinds(), IsEmpty());
    EXPECT_THAT(run.judge().gaps, Not(IsEmpty()));
  }
}

TEST(WatchedLearning, AWarmUpNeedNotChangeAWeight) {
  Written run(1);
  run.steps(3, [](int /*rank*/, int step) {
    return fmt::format(R"({{"rates": [{}e-12], {}}})", step, no_change());
  });
  EXPECT_THAT(run.finish().kinds(), IsEmpty());
}

TEST(WatchedLearning, GradientsMustNotStopForGood) {
  const auto kinds = [](int steps_with_gradients) {
    Written run(1);
    run.steps(12, [=](int /*rank*/, int step) {
      return step < steps_with_gradients ? "{}" : "{" + (kNoGradient + no_change()) + "}";
    });
    return run.finish().kinds();
  };
  EXPECT_EQ(kinds(1), Kinds{"update/nothing-learned"});
  EXPECT_THAT(kinds(9), IsEmpty());
}

TEST(WatchedLearning, ALossMustBeANumberAgain) {
  const auto kinds = [](int first_broken, int last_broken) {
    Written run(1);
    run.steps(12, [=](int /*rank*/, int step) {
      return fmt::format(R"({{"has_no_finite_loss": {}}})",
                         first_broken <= step && step <= last_broken);
    });
    return run.finish().kinds();
  };
  EXPECT_EQ(kinds(0, 11), Kinds{"loss/non-finite"});
  EXPECT_EQ(kinds(2, 11), Kinds{"loss/non-finite"});
  EXPECT_THAT(kinds(0, 10), IsEmpty());
  EXPECT_THAT(kinds(10, 11), IsEmpty());
}

}  // namespace
}  // namespace rankcheck::watch
