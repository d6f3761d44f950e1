// The data check on a custom sampler whose order a framework shuffles again.
#include "tests/core/checks/reference/toy.h"

namespace rankcheck {
namespace {

TEST(SamplerEpoch, MayBeEarlyButNotLate) {
  Evidence run = sound_run();
  const int steps = run.main().job.steps_per_epoch();
  std::vector<Claim>& claims = run.launches[0].traces[1].claims;
  claims.push_back({"sampler_epoch", scalar(0), 0});
  claims.push_back({"sampler_epoch", scalar(1), steps - 1});
  claims.push_back({"sampler_epoch", scalar(1), steps});
  EXPECT_THAT(run_check(check_data, run), Holds());
  claims.back().value = scalar(0);
  EXPECT_THAT(run_check(check_data, run), Finds("same-order", 1, steps));
}

}  // namespace
}  // namespace rankcheck
