#include "harness/launch/process.h"

#include <gmock/gmock.h>

#include "harness/launch/descendants.h"

namespace rankcheck {
namespace {

TEST(Process, GetsItsInputFolderAndEnvironmentAndNothingElse) {
  const TemporaryFolder folder;
  const Process process{{"/bin/sh", "-c", "read -r in; echo $in $PWD $GIVEN $HOME; echo no >&2"},
                        {{"GIVEN", "yes"}},
                        folder.path()};
  const ProcessEnd end = capture(process, std::nullopt, "input\n");
  EXPECT_TRUE(end.succeeded());
  EXPECT_EQ(end.output, "input " + folder.path().string() + " yes");
  EXPECT_EQ(end.errors, "no");
}

TEST(Process, ThatCannotStartEndsAsInAShell) {
  const ProcessEnd no_program = capture({{"/absent/program"}});
  EXPECT_EQ(no_program.status, 127);
  EXPECT_EQ(no_program.errors, "/absent/program: No such file or directory");
  EXPECT_EQ(capture({{"true"}, {}, "/absent"}).errors, "/absent: No such file or directory");
}

TEST(Process, IsStoppedAtItsLimit) {
  const ProcessEnd end = capture({{"sleep", "60"}}, Seconds(0.1));
  EXPECT_EQ(end.status, std::nullopt);
  EXPECT_EQ(end.account, "was stopped after 0.1 s");
}

TEST(ProcessTree, KillsItsOrphansAndKeepsItsProgram) {
  const TemporaryFolder folder;
  const fs::path log = folder.path() / "log";
  ProcessTree tree({{"sh", "-c", "echo $(sleep 60 >/dev/null & echo $!); exec sleep 60"}}, log);
  for (const auto end = after(Seconds(30)); read_file(log).empty() && Clock::now() < end;) {
    wait_for_input({}, std::chrono::milliseconds(5));
  }
  const pid_t orphan = std::stoi(read_file(log));
  ASSERT_TRUE(is_alive(orphan));
  tree.kill_orphans();
  EXPECT_FALSE(is_alive(orphan));
  EXPECT_TRUE(is_alive(tree.program()));
  EXPECT_EQ(tree.take_status(), std::nullopt);
}

}  // namespace
}  // namespace rankcheck
