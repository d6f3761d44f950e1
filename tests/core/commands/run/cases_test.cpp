#include "harness/commands/run/cases.h"

#include <gmock/gmock.h>

#include "tests/core/catalog/scenario_text.h"

namespace rankcheck {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Shards, SplitEveryBackendEvenlyWhateverTheOrder) {
  const std::vector scenarios = {
      scenario_from("matrix = { ranks = '1..7', precision = ['fp32', 'bf16'] }")};
  const std::vector<Case> cases = cross(scenarios, {}, {});
  ASSERT_EQ(cases.size(), 4 * 14);
  const std::vector<Case> reversed(cases.rbegin(), cases.rend());
  for (const int count : {1, 2, 3, 4, 8, 56}) {
    std::map<std::string, int> homes;
    for (int index = 1; index <= count; ++index) {
      const std::set<std::string> others = other_shards(cases, {index, count});
      EXPECT_EQ(others, other_shards(reversed, {index, count}));
      EXPECT_NEAR(cases.size() - others.size(), 56.0 / count, 0.99);
      std::map<Backend, int> own;
      for (const Case& one : cases) {
        if (others.contains(one.id())) continue;
        ++homes[one.id()];
        ++own[one.point.backend];
      }
      for (const Backend each : all_values<Backend>()) EXPECT_NEAR(own[each], 14.0 / count, 0.99);
    }
    for (const Case& one : cases) EXPECT_EQ(homes[one.id()], 1) << one.id();
  }
  const auto beyond = [&] { other_shards(cases, {57, 57}); };
  EXPECT_THAT(beyond, ThrowsMessage<UsageError>(HasSubstr("shard 57/57 would be empty")));
}

}  // namespace
}  // namespace rankcheck
