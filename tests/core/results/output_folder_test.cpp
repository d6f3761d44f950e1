#include "harness/results/output_folder.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include "tests/core/catalog/scenario_text.h"

namespace rankcheck {
namespace {

using testing::HasSubstr;

class Output : public testing::Test {
 protected:
  Output() {
    fs::create_directories(logs / "main");
    replace_file(logs / "main/rank-0.log", "hello");
  }

  /// A run that kept one case's logs.
  std::string run_with_failure() {
    OutputFolder folder(out);
    folder.write({});
    return folder.keep("case", logs);
  }

  std::string refusal() {
    return usage_error_of([&] { const OutputFolder folder(out); });
  }

  TemporaryFolder scratch;
  fs::path logs = scratch.path() / "logs";
  fs::path out = scratch.path() / "a/b";
};

TEST_F(Output, KeepsLogsUntilTheNextRun) {
  EXPECT_EQ(run_with_failure(), "case");
  EXPECT_EQ(read_file(out / "case/main/rank-0.log"), "hello");
  const OutputFolder next(out);
  EXPECT_FALSE(fs::exists(out / "case"));
}

TEST_F(Output, LeavesTheUsersFilesEvenInACasesFolder) {
  run_with_failure();
  replace_file(out / "case/main/notes.txt", "mine");
  fs::copy(out / "case", out / "copy", fs::copy_options::recursive);
  EXPECT_EQ(run_with_failure(), "case-2");
  EXPECT_EQ(read_file(out / "case/main/notes.txt"), "mine");
  EXPECT_FALSE(fs::exists(out / "case/main/rank-0.log"));
  EXPECT_TRUE(fs::exists(out / "copy/main/rank-0.log"));
}

TEST_F(Output, LeavesALogThatTheUserHasChangedOrReplaced) {
  replace_file(logs / "main/rank-1.log", "hello");
  run_with_failure();
  replace_file(out / "case/main/rank-0.log", "hello, and a note of mine");
  const fs::path replaced = out / "case/main/rank-1.log";
  replace_file(replaced, "mine!");
  fs::last_write_time(replaced, fs::last_write_time(replaced) + std::chrono::minutes(1));
  const OutputFolder next(out);
  EXPECT_EQ(read_file(out / "case/main/rank-0.log"), "hello, and a note of mine");
  EXPECT_EQ(read_file(replaced), "mine!");
}

TEST_F(Output, RemovesTheDraftOfARunThatWasKilledAsItWrote) {
  run_with_failure();
  const fs::path draft = out / ("results.json." + std::to_string(::getpid()) + ".partial");
  replace_file(draft, "{");
  replace_file(out / "results.json.0.partial", "mine");
  const OutputFolder next(out);
  EXPECT_FALSE(fs::exists(draft));
  EXPECT_TRUE(fs::exists(out / "results.json.0.partial"));
}

TEST_F(Output, KeepsTheEndsOfALongLog) {
  const std::string end(1 << 20, 'e');
  const std::string start(end.size(), 's');
  replace_file(logs / "main/rank-0.log", start + "middle" + end);
  replace_file(logs / "main/rank-0.trace", start + "middle" + end);
  run_with_failure();
  EXPECT_TRUE(read_file(out / "case/main/rank-0.log") ==
              start + "\n[rankcheck left out 6 bytes here]\n" + end);
  EXPECT_TRUE(read_file(out / "case/main/rank-0.trace") == start + "middle" + end);
}

TEST_F(Output, HidesACredentialThatLiesAcrossTwoBlocksOfATrace) {
  const std::string start = std::string((1 << 20) - 15, 's') + "\n";
  replace_file(logs / "main/rank-0.trace", start + R"({"password": "a long one"})");
  run_with_failure();
  EXPECT_TRUE(read_file(out / "case/main/rank-0.trace") == start + R"({"password": "***"})");
}

TEST_F(Output, ARefusalLeavesAFolderThatARunIsUsingAlone) {
  const OutputFolder running(out);
  running.write({});
  const std::string before = read_file(out / "junit.xml");
  withdraw_verdict(out, "a slip");
  EXPECT_EQ(read_file(out / "junit.xml"), before);
}

TEST_F(Output, DoesNotFollowAFolderThatWasMovedAndLinked) {
  run_with_failure();
  fs::rename(out / "case", scratch.path() / "saved");
  fs::create_directory_symlink(scratch.path() / "saved", out / "case");
  const OutputFolder next(out);
  EXPECT_EQ(read_file(out / "case/main/rank-0.log"), "hello");
}

TEST_F(Output, DoesNotCopyWhatALinkAmongTheLogsLeadsTo) {
  fs::create_directory_symlink(scratch.path(), logs / "loop");
  run_with_failure();
  EXPECT_FALSE(fs::exists(fs::symlink_status(out / "case/loop")));
}

TEST_F(Output, RefusesToReplaceAnotherProgramsResults) {
  fs::create_directories(out);
  for (const char* name : {"results.json", "junit.xml"}) {
    replace_file(out / name, "theirs");
    EXPECT_THAT(refusal(), HasSubstr(std::string(name) + " is not as rankcheck wrote it"));
    EXPECT_EQ(read_file(out / name), "theirs");
    fs::remove(out / name);
  }
}

TEST_F(Output, RefusesAFolderThatCannotBeMade) {
  replace_file(scratch.path() / "a", "a file");
  EXPECT_THAT(refusal(), HasSubstr("cannot write results to"));
}

TEST_F(Output, ServesOneRunAtATime) {
  const OutputFolder first(out);
  EXPECT_THAT(refusal(), HasSubstr("another run is using it"));
}

}  // namespace
}  // namespace rankcheck
