#include "harness/commands/rerun.h"

#include <gmock/gmock.h>

namespace rankcheck {
namespace {

std::string shared(const std::string& command) {
  return shareable_command(command, "/homes/ci/work/project", "/homes/ci");
}

TEST(ShareableCommand, StartsPathsAtTheWorkingFolderOrAtHome) {
  EXPECT_EQ(shared("rankcheck run '/homes/ci/work/project/a b.toml' --trainer "
                   "/homes/ci/work/project/lightning --known /homes/ci/work/known.toml --python "
                   "'/homes/ci/my env/python'"),
            "rankcheck run 'a b.toml' --trainer ./lightning --known ../known.toml --python "
            "~/'my env/python'");
  EXPECT_EQ(shared("rankcheck run a --python /nowhere/bin/python"),
            "rankcheck run a --python /nowhere/bin/python");
}

TEST(ShareableCommand, LetsTheShellMakeAScriptsArgumentsAbsoluteAgain) {
  EXPECT_EQ(shared("rankcheck watch -- /homes/ci/env/python /homes/ci/work/project/train.py "
                   "/homes/ci/work/project/data '--cache=/homes/ci/cache' /nowhere/sets ''"),
            R"(rankcheck watch -- ~/env/python train.py "$PWD"/data --cache="$HOME"/cache )"
            "/nowhere/sets ''");
}

TEST(ShareableCommand, HasNoCredentials) {
  EXPECT_EQ(shared("rankcheck watch -- env 'HF_TOKEN=abc' python a.py --token x --max-tokens 5 "
                   "'--password=two words' --again 'two words'"),
            "rankcheck watch -- env 'HF_TOKEN=***' python a.py --token '***' --max-tokens 5 "
            "'--password=***' --again '***'");
}

TEST(ShareableCommand, LeavesAnotherCommandAsItIsButForItsCredentials) {
  EXPECT_EQ(shared("rankcheck compare --against '/homes/ci/python a//b.py --token abcd' -- a abcd"),
            "rankcheck compare --against '/homes/ci/python a//b.py --token ***' -- a '***'");
}

}  // namespace
}  // namespace rankcheck
