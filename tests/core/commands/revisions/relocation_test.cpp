#include "harness/commands/revisions/relocation.h"

#include <gmock/gmock.h>

#include "harness/commands/revisions/origins.h"

namespace rankcheck::revisions {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Optional;
using enum Word::Role;

void put(const fs::path& file, std::string_view text = "") {
  fs::create_directories(file.parent_path());
  replace_file(file, text);
}

class Relocating : public testing::Test {
 protected:
  Relocating() {
    for (const char* file : {"setup.cfg", "train.py", "src/lib/__init__.py", "check.toml"}) {
      put(checkout / file, "the checkout's");
      put(tree / file, "the commit's");
    }
    fs::create_directories(caller);
  }

  Relocation from(const fs::path& start = "") {
    const Listing good{{"train.py", "src/lib/__init__.py", "check.toml", "vendor/module"}};
    Listing bad = good;
    bad.entries.insert({"tools/adapter.py", "tools/helper.py"});
    return Relocation({caller, checkout, start, tree, top.path() / "spare", good, bad});
  }

  TemporaryFolder top;
  fs::path caller = top.path() / "caller";
  fs::path checkout = top.path() / "my project";
  fs::path tree = top.path() / "tree";
};

TEST_F(Relocating, EverySpellingOfATrackedTrainerIsTheWorktrees) {
  fs::create_directory_symlink(checkout, caller / "link");
  for (const fs::path& named :
       std::vector<fs::path>{"train.py", "./src/../train.py", "link/train.py",
                             "../my project/train.py", checkout / "train.py"}) {
    EXPECT_EQ(from().word({named, trainer}), tree / "train.py") << named;
  }
  EXPECT_EQ(from("src").word({"../train.py", trainer}), tree / "train.py");
  EXPECT_EQ(read_file(tree / "train.py"), "the commit's");
}

TEST_F(Relocating, ATrainerOutsideTheRepositoryStays) {
  put(caller / "mine.py");
  EXPECT_EQ(from().word({"mine.py", trainer}), caller / "mine.py");
}

TEST_F(Relocating, AScriptThatAnEndLacksIsLentWithItsNeighbours) {
  for (const char* file : {"tools/adapter.py", "tools/helper.py", "untracked.py"})
    put(checkout / file);
  Relocation relocation = from();
  EXPECT_EQ(relocation.word({"tools/adapter.py", trainer}), tree / "tools/adapter.py");
  EXPECT_TRUE(fs::exists(tree / "tools/helper.py"));
  EXPECT_THAT(relocation.notes(), Contains(HasSubstr("tools/adapter.py comes from your checkout")));

  fs::remove(tree / "train.py");
  EXPECT_EQ(relocation.word({checkout / "untracked.py", trainer}), tree / "untracked.py");
  EXPECT_THROW(relocation.word({"train.py", trainer}), Refusal) << "both ends have it";
}

TEST_F(Relocating, ACompiledTrainerMustComeFromTheBuild) {
  put(checkout / "build/trainer", "\177ELF");
  EXPECT_THROW(from().word({checkout / "build/trainer", trainer}), Refusal);
  put(tree / "build/trainer");
  EXPECT_EQ(from().word({checkout / "build/trainer", trainer}), tree / "build/trainer");
}

TEST_F(Relocating, AnInterpreterIsTheCheckoutsUnlessTheBuildMadeOne) {
  put(checkout / ".venv/pyvenv.cfg");
  fs::create_directory(checkout / ".venv/bin");
  fs::create_symlink("/bin/sh", checkout / ".venv/bin/python");
  for (const Word::Role role : {interpreter, argument}) {
    EXPECT_EQ(from().word({".venv/bin/python", role}), checkout / ".venv/bin/python");
  }
  EXPECT_EQ(from().word({"python3", interpreter}), "python3");
  put(tree / ".venv/bin/python");
  EXPECT_EQ(from().word({".venv/bin/python", interpreter}), tree / ".venv/bin/python");
}

TEST_F(Relocating, TheQuestionIsTheSameAtEveryStep) {
  EXPECT_EQ(read_file(from().word({"check.toml", question})), "the checkout's");
  fs::remove(checkout / "check.toml");
  Relocation relocation = from();
  EXPECT_EQ(read_file(relocation.word({"check.toml", question})), "the commit's");
  put(tree / "check.toml", "the next commit's");
  EXPECT_EQ(read_file(relocation.word({"check.toml", question})), "the commit's");
}

TEST_F(Relocating, AWatchedCommandKeepsItsWordsAndMovesItsPaths) {
  put(checkout / "data/rows");
  put(checkout / "local.yaml");
  put(caller / "outside.yaml");
  Relocation relocation = from();
  const auto moved = [&](const std::string& word) { return relocation.word({word, argument}); };
  for (const std::string& word :
       std::vector<std::string>{"train.py", "", "--lr=1e-3", "a=", "data/", "--config=local.yaml",
                                "s3://bucket/x", checkout / "data", std::string(5000, 'x')}) {
    EXPECT_EQ(moved(word), word);
  }
  EXPECT_TRUE(fs::exists(tree / "local.yaml"));
  EXPECT_THAT(relocation.notes(), Contains(HasSubstr("git does not track data")));
  EXPECT_EQ(moved(checkout / "train.py"), tree / "train.py");
  EXPECT_EQ(moved("--save=" + (checkout / "new").string()), "--save=" + (tree / "new").string());
  EXPECT_EQ(moved("--config=outside.yaml"), "--config=" + (caller / "outside.yaml").string());
}

TEST_F(Relocating, ABuildCommandCannotReachIntoTheCheckoutsSources) {
  const std::string mine = checkout;
  const std::string its = tree;
  EXPECT_EQ(from().text("cd '" + mine + "' && cc -I" + mine + "/src/ x.c"),
            "cd '" + its + "' && cc -I" + its + "/src/ x.c");
  for (const std::string& other : {mine + "2/src", "/mirror" + mine})
    EXPECT_EQ(from().text(other), other);
}

TEST_F(Relocating, ABuildGetsItsScriptAndAFolderOfItsOwn) {
  put(checkout / "build/Makefile");
  put(checkout / "make.sh", "#!/bin/sh");
  EXPECT_EQ(from().build("./make.sh " + (checkout / "build").string()),
            "./make.sh " + (tree / "build").string());
  EXPECT_EQ(read_file(tree / "make.sh"), "#!/bin/sh");
}

TEST_F(Relocating, ASrcWithLooseModulesShadowsNothing) {
  put(tree / "src/datasets.py");
  EXPECT_EQ(from().environment({}).at("PYTHONPATH"), tree);
}

TEST_F(Relocating, TheWorktreeGoesFirstOnThePythonPath) {
  put(checkout / ".venv/bin/tool");
  const std::string venv = checkout / ".venv/bin";
  const Variables variables =
      from().environment({{"PYTHONPATH", "/elsewhere:" + (checkout / "src/lib").string()},
                          {"PATH", venv + ":" + (checkout / "vendor/module/bin").string()},
                          {"LD_PRELOAD", "libm.so.6"}});
  const std::string its = tree;
  EXPECT_EQ(variables,
            (Variables{{"PYTHONPATH", its + "/src/lib:" + its + "/src:" + its + ":/elsewhere"},
                       {"PATH", venv + ":" + its + "/vendor/module/bin"},
                       {"LD_PRELOAD", "libm.so.6"}}));
}

class StandIns : public testing::Test {
 protected:
  StandIns() {
    for (const char* file : {"lib/__init__.py", "lib/loop.py"}) {
      put(code.tree / "python" / file, "same");
      put(installed / file, "same");
    }
  }

  TemporaryFolder top;
  Code code{top.path() / "tree", top.path() / "checkout", {"python/lib/loop.py", "gone.py"}};
  fs::path installed = top.path() / "site-packages";
  std::vector<Import> imports = {{"lib", installed / "lib/__init__.py"}};
};

TEST_F(StandIns, AnInstalledCopyMustEqualTheCommit) {
  EXPECT_EQ(find_stand_in(code, imports, {}), std::nullopt);
  put(installed / "lib/loop.py", "other");
  EXPECT_THAT(find_stand_in(code, imports, {}), Optional(HasSubstr("put python on PYTHONPATH")));
}

TEST_F(StandIns, ANamesakeIsNoCopy) {
  fs::remove(installed / "lib/loop.py");
  EXPECT_EQ(find_stand_in(code, imports, {}), std::nullopt);
}

TEST_F(StandIns, AModuleIsACopyIfItHasMostOfTheLines) {
  code.changed = {"tools/utils.py"};
  imports = {{"utils", installed / "utils.py"}};
  put(code.tree / "tools/utils.py", "a\nb\nc\n");
  put(installed / "utils.py", "a\nx\ny\n");
  EXPECT_EQ(find_stand_in(code, imports, {}), std::nullopt);
  put(installed / "utils.py", "a\nb\ny\n");
  EXPECT_THAT(find_stand_in(code, imports, {}), Optional(HasSubstr("tools/utils.py")));
}

TEST_F(StandIns, WhatTheBadEndHadMustNotComeFromElsewhere) {
  const std::vector<Import> at_bad_end = {{"lib", code.tree / "python/lib/__init__.py"},
                                          {"torch", code.tree / ".venv/site-packages/torch.py"}};
  const std::set<std::string> own = own_names(code, at_bad_end);
  EXPECT_EQ(own, std::set<std::string>{"lib"});
  EXPECT_EQ(find_stand_in(code, at_bad_end, own), std::nullopt);
  EXPECT_THAT(find_stand_in(code, imports, own), Optional(HasSubstr("site-packages/lib")));
}

}  // namespace
}  // namespace rankcheck::revisions
