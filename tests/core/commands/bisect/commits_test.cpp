// On real repositories, made by the git on PATH.
#include "harness/commands/bisect/commits.h"

#include <gmock/gmock.h>

#include "harness/commands/bisect/search.h"

namespace rankcheck::bisect {
namespace {

using revisions::environment_outside_git;
using revisions::Repository;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kPrelude = R"(set -e
export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_NAME=test GIT_AUTHOR_EMAIL=test@example.com
export GIT_COMMITTER_NAME=test GIT_COMMITTER_EMAIL=test@example.com
commit() { echo "$1" > "${2:-file}"; git add -A; git commit -qm "$1"; git tag -am "$1" "$1"; }
)";

class GitHistory : public testing::Test {
 protected:
  GitHistory() {
    fs::create_directory(checkout);
    sh("git init -qb main; mkdir sub; commit one; commit two sub/other; commit three");
  }

  std::string sh(const std::string& script) {
    const ProcessEnd end =
        capture({{"sh", "-c", kPrelude + script}, environment_outside_git(), checkout});
    EXPECT_TRUE(end.succeeded()) << script << '\n' << end.errors;
    return end.output;
  }

  /// Sets up each revision in turn, and returns what `build` printed for each.
  std::string built(const fs::path& folder, const std::string& build,
                    const std::vector<std::string>& revisions = {"three", "one"}) {
    const Repository repository = Repository::find(folder);
    Commits commits(repository, revisions.back(), revisions.front(), Build{build, Seconds(60)});
    const TemporaryFolder logs;
    for (const std::string& each : revisions)
      commits.set_up(repository.resolve("", each), {}, logs.path());
    return read_file(logs.path() / kBuildLog);
  }

  /// The titles of the onsets of a finding that a commit has if `test` succeeds in it.
  std::string first_with(const char* test, const char* good, const char* bad) {
    const Commits commits(Repository::find(checkout), good, bad, std::nullopt);
    const auto examine = [&](const Revision& revision, const Symptoms& symptoms) {
      const ProcessEnd end =
          capture({{"sh", "-c", test}, current_environment(), commits.check_out(revision)});
      Reading reading;
      (end.status == 125 ? reading.hidden
       : end.succeeded() ? reading.shown
                         : reading.absent) = symptoms;
      return reading;
    };
    std::string titles;
    for (const Onset& onset : find_onsets(commits, {{"case", {}}}, examine)) {
      if (onset.before_good_end) titles += "before good: ";
      for (const Revision& suspect : onset.suspects) titles += commits.title(suspect) + ";";
    }
    return titles;
  }

  TemporaryFolder top;
  fs::path checkout = top.path() / "a project: mine";
};

TEST_F(GitHistory, ABuildSeesItsCommitAndTagsAndNothingLeftOver) {
  EXPECT_EQ(
      built(checkout, "git describe; cat file; ls; echo edit > file; mkdir made; touch made/x"),
      "three\nthree\nfile\nsub\none\none\nfile\n");
}

TEST_F(GitHistory, NothingOfTheUsersChangesWhateverTheBuildDoes) {
  sh(R"(echo stashed > file; git stash -q; git bisect start three one
        git worktree add -q ../linked three; git sparse-checkout set none
        printf '#!/bin/sh\ntouch "%s/hooked"' "$PWD" > .git/hooks/post-checkout
        chmod +x .git/hooks/post-checkout; git config core.hooksPath "$PWD/.git/hooks"
        echo staged > file; git add file; echo edited > file)");
  const std::string snapshot = "find .. -printf '%p %s %T@\n' | sort";
  const std::string before = sh(snapshot);
  const std::string build =
      "git config user.name x; git config user.email x@example.com; git tag -f mine >/dev/null; "
      "echo edit > file; git stash -q; cat file sub/other";
  EXPECT_EQ(built(checkout, build, {"three", "two"}), "three\ntwo\none\ntwo\n");
  EXPECT_EQ(built(top.path() / "linked", build, {"HEAD", "two"}), "three\ntwo\none\ntwo\n");
  EXPECT_EQ(first_with("grep -q three file", "one", "three"), "three;");
  EXPECT_EQ(sh(snapshot), before);
}

TEST_F(GitHistory, ASubfolderIsWhereCommandsRunEvenBeforeItExists) {
  EXPECT_EQ(built(checkout / "sub", "ls; cat ../file"), "other\nthree\none\n");
}

TEST_F(GitHistory, BareShallowAndPartialClonesServe) {
  sh(R"(git config uploadpack.allowFilter true; git clone -q --bare . ../bare
        git clone -q --depth 2 "file://$PWD" ../shallow
        git clone -q --filter=blob:none "file://$PWD" ../partial)");
  EXPECT_EQ(built(top.path() / "bare", "cat file"), "three\none\n");
  EXPECT_EQ(built(top.path() / "partial", "cat file"), "three\none\n");
  EXPECT_EQ(built(top.path() / "shallow", "cat file", {"HEAD", "HEAD~"}), "three\none\n");
  EXPECT_THAT([&] { built(top.path() / "shallow", "true"); },
              ThrowsMessage<UsageError>(HasSubstr("git fetch --unshallow")));
}

TEST_F(GitHistory, ASubmoduleIsAtItsCommitsRevisionEvenIfSinceRemoved) {
  sh(R"(git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library 'a lib'
        git -C 'a lib' checkout -q one; commit old; git -C 'a lib' checkout -q three; commit new
        rm -rf ../library)");
  EXPECT_EQ(built(checkout, "cat 'a lib/file'", {"new", "old"}), "three\none\n");
  sh("git rm -qf 'a lib'; commit gone");
  EXPECT_EQ(built(checkout, "cat 'a lib/file'", {"new", "old"}), "three\none\n");
}

TEST_F(GitHistory, AFailedOrHangingBuildGivesNoVerdict) {
  EXPECT_THAT([&] { built(checkout, "echo no compiler; exit 3"); },
              ThrowsMessage<NoVerdict>(AllOf(HasSubstr("status 3"), HasSubstr("no compiler"))));
  Commits commits(Repository::find(checkout), "one", "three", Build{"sleep 600", Seconds(0.05)});
  EXPECT_THAT([&] { commits.set_up(commits.ends().bad, {}, top.path()); },
              ThrowsMessage<NoVerdict>(HasSubstr("was stopped after 0.05 s")));
}

TEST_F(GitHistory, EndsThatMakeNoRangeAreRefused) {
  sh("git checkout -q --orphan apart; commit alone");
  const auto expect_refusal = [&](const char* good, const char* bad, const char* why) {
    EXPECT_THAT([&] { built(checkout, "true", {bad, good}); },
                ThrowsMessage<UsageError>(HasSubstr(why)));
  };
  expect_refusal("three", "one", "swapped");
  expect_refusal("three", "main", "the same commit");
  expect_refusal("alone", "three", "share no history");
  for (const char* name : {"none", "--all", "one:file", "^one", "one..three"}) {
    expect_refusal(name, "three", "names no commit");
  }
  EXPECT_THROW(Repository::find(top.path() / "absent"), UsageError);
}

TEST_F(GitHistory, TheSearchFollowsMergesSkipsAndAGoodEndOnAnotherBranch) {
  sh(R"(git checkout -qb release two; commit released; git checkout -qb side one
        commit side-a a; commit side-b b; commit side-c c; git checkout -q main
        commit four d; git merge -qm merged side; commit five)");
  EXPECT_EQ(first_with("test -e b", "released", "five"), "side-b;");
  EXPECT_EQ(first_with("test -e c -a -e d", "released", "five"), "merged;");
  EXPECT_EQ(first_with("test -e b -a ! -e c && exit 125; test -e b", "one", "five"),
            "side-c;side-b;");
  EXPECT_EQ(first_with("test -e sub/other && ! grep -q released file", "released", "five"),
            "before good: two;");
}

}  // namespace
}  // namespace rankcheck::bisect
