#include "harness/launch/supervise.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <array>
#include <functional>

namespace rankcheck {
namespace {

using testing::Each;
using testing::Field;

/// Two ranks that have each posted a receive from the other. They return once the supervisor has
/// looked at them more often than it takes to give up on a deadlock.
class ReceivingRanks final : public RankHost {
 public:
  explicit ReceivingRanks(std::function<bool(int look)> blocked_at)
      : blocked_at_(std::move(blocked_at)) {
    for (const int rank : {0, 1}) {
      const RankFiles files(folder_.path(), rank);
      replace_file(files.tensors, "");
      replace_file(files.events,
                   fmt::format(R"({{"event":"start","format":1,"devices":[],"watches_files":true}})"
                               "\n"
                               R"({{"event":"collective","operation":"recv","group":"0",)"
                               R"("group_size":2,"inputs":[],"outputs":[],"options":"","peer":{}}})"
                               "\n",
                               1 - rank));
    }
  }

  Outcome supervised() {
    return supervise(std::array<RankHost*, 1>{this}, folder_.path(), 2, Seconds(600));
  }

  int start(const LaunchSpec& /*spec*/) override { return 0; }
  [[nodiscard]] int descriptor() const override { return -1; }
  std::vector<RankEnd> collect() override {
    if (looks_ < kLooks) return {};
    return {{0, Ending::returned}, {1, Ending::returned}};
  }
  [[nodiscard]] bool is_blocked(int rank) const override {
    if (rank == 0) ++looks_;
    return blocked_at_(looks_);
  }
  void release() override {}
  void stop() override {}

 private:
  static constexpr int kLooks = 10;

  TemporaryFolder folder_;
  std::function<bool(int look)> blocked_at_;
  mutable int looks_ = 0;
};

TEST(Supervise, StopsRanksThatStayBlocked) {
  ReceivingRanks ranks([](int /*look*/) { return true; });
  const Outcome outcome = ranks.supervised();
  EXPECT_THAT(outcome.ends, Each(Field(&RankEnd::ending, Ending::stopped)));
  EXPECT_EQ(outcome.timed_out_after_s, std::nullopt);
}

TEST(Supervise, SparesRanksThatPassThroughALockNowAndThen) {
  ReceivingRanks ranks([](int look) { return look % 2 == 0; });
  EXPECT_THAT(ranks.supervised().ends, Each(Field(&RankEnd::ending, Ending::returned)));
}

}  // namespace
}  // namespace rankcheck
