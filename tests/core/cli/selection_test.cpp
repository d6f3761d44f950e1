#include "harness/cli/shards.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "harness/cli/command_line.h"
#include "tests/core/catalog/scenario_text.h"

namespace rankcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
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

TEST(CheckArguments, TellsWhatWasGiven) {
  const Invocation run = check_arguments({"run", "a", "--out=x", "b", "--ranks", "1,2", "--list"});
  EXPECT_EQ(run.command, "run");
  EXPECT_THAT(
      run.given,
      ElementsAre(Pair("--list", ElementsAre("true")), Pair("--out", ElementsAre("x")),
                  Pair("--ranks", ElementsAre("1,2")), Pair("SCENARIO", ElementsAre("a", "b"))));
  EXPECT_THAT(check_arguments({"watch", "--", "python", "--out", "", "--", "--help"}).given,
              ElementsAre(Pair("COMMAND", ElementsAre("python", "--out", "", "--", "--help"))));
}

TEST(CheckArguments, RefusesWhatWouldNotRun) {
  const auto refuses = [](const std::vector<std::string>& words, const char* message) {
    EXPECT_THAT([&] { check_arguments(words); }, ThrowsMessage<UsageError>(HasSubstr(message)));
  };
  refuses({}, "name a command");
  refuses({"run", "--help"}, "run nothing");
  refuses({"run", "--repeat", "0"}, "--repeat: expected an integer from 1");
  refuses({"watch", "python", "train.py"}, "COMMAND is required, after '--'");
  refuses({"watch", "--"}, "COMMAND is required, after '--'");
  for (const char* shard : {"0/2", "3/2", "1", "1/", "/2", "1/2/3", "a/b", "1/9999"}) {
    refuses({"run", "--shard", shard}, "--shard: expected I/N");
  }
}

}  // namespace
}  // namespace rankcheck
