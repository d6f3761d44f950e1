#include "harness/cli/command_line.h"

#include <gmock/gmock.h>

#include "harness/support/errors.h"

namespace rankcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::ThrowsMessage;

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
  for (const char* shard : {"0/2", "3/2", "1", "1/", "/2", "1/2/3", "a/b", "1/9999"}) {
    refuses({"run", "--shard", shard}, "--shard: expected I/N");
  }
}

}  // namespace
}  // namespace rankcheck
