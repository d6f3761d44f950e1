#include "harness/catalog/catalog.h"

#include <gmock/gmock.h>

#include "harness/job/job_rules.h"
#include "tests/core/catalog/scenario_text.h"

namespace rankcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Selection : public testing::Test {
 protected:
  Selection() {
    for (const char* file : {"catalog/b/one.toml", "catalog/a/two.toml", "catalog/a/three.toml"}) {
      add(file);
    }
  }

  std::string add(const std::string& name, const char* body = "source = 's'\nstory = 's'") {
    const fs::path file = folder_.path() / name;
    fs::create_directories(file.parent_path());
    replace_file(file, std::string(kScenarioHead) + body);
    return file;
  }

  std::vector<std::string> select(const std::vector<std::string>& arguments) {
    std::vector<std::string> names;
    for (const Scenario& scenario : select_scenarios(arguments, folder_.path() / "catalog")) {
      names.push_back(scenario.family + "/" + scenario.name + (scenario.built_in ? "" : " (own)"));
    }
    return names;
  }

  std::string refusal(const std::vector<std::string>& arguments) {
    return usage_error_of([&] { select(arguments); });
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(Selection, IsTheWholeCatalogByDefault) {
  EXPECT_THAT(select({}), ElementsAre("a/three", "a/two", "b/one"));
}

TEST_F(Selection, TakesNamesFamiliesAndFilesOnceEach) {
  const std::string own = add("my tests/é.toml", "");
  EXPECT_THAT(select({"two", own, "a", own}), ElementsAre("a/two", "my tests/é (own)", "a/three"));
}

TEST_F(Selection, ListsTheChoicesForAnUnknownName) {
  EXPECT_THAT(refusal({"tree"}),
              HasSubstr("'tree' (did you mean 'three'?); the choices are a, b, one, three, two"));
  EXPECT_THAT(refusal({"absent.toml"}), HasSubstr("cannot read absent.toml: No such file"));
}

TEST_F(Selection, RefusesTwoScenariosOfOneName) {
  const std::string copy = add("mine/one.toml");
  EXPECT_THAT(select({copy}), ElementsAre("mine/one (own)"));
  EXPECT_THAT(refusal({"one", copy}), HasSubstr("two scenarios are named 'one'"));
  add("catalog/c/two.toml");
  EXPECT_THAT(refusal({}), HasSubstr("two scenarios are named 'two'"));
}

TEST_F(Selection, WantsTheCatalogsScenariosToHaveAStory) {
  add("catalog/c/bare.toml", "");
  EXPECT_THAT(refusal({}), HasSubstr("needs 'source' and 'story'"));
}

TEST(Matrix, HasSingleOnlyAtOneRank) {
  const Matrix matrix{
      {""}, {Strategy::single, Strategy::ddp}, {Backend::gloo}, {1, 2}, {Precision::fp32}};
  std::vector<std::string> points;
  for (const Point& point : matrix.points()) points.push_back(describe_point(point));
  EXPECT_THAT(points, ElementsAre("single, gloo, 1 rank, fp32", "ddp, gloo, 1 rank, fp32",
                                  "ddp, gloo, 2 ranks, fp32"));
}

TEST(Matrix, OptionsReplaceAxesAndNarrowVariants) {
  const Matrix matrix{{"a", "b"}, {Strategy::ddp}, {Backend::gloo}, {1, 2}, {Precision::fp32}};
  const Matrix options{{"b", "c"}, {}, {}, {5}, {Precision::bf16}};
  EXPECT_THAT(matrix.overridden_by(options).points(),
              ElementsAre(Point{"b", Strategy::ddp, Backend::gloo, 5, Precision::bf16}));
}

TEST(RankSet, ReadsRangesAndNothingElse) {
  EXPECT_EQ(parse_rank_range("2..4", 1, 8), (RankSet{2, 3, 4}));
  EXPECT_EQ(parse_rank_range("7..", 1, 8), (RankSet{7, 8}));
  EXPECT_EQ(parse_rank_range("3", 1, 8), RankSet{3});
  for (const char* bad :
       {"", "..", "..3", "0", "9", "4..2", "1...3", "1-3", "1,2", "99999999999"}) {
    EXPECT_FALSE(parse_rank_range(bad, 1, 8)) << bad;
  }
}

TEST(RankSet, IsDescribedInRuns) {
  EXPECT_EQ(describe_numbers({1, 2, 3, 5, 7, 8}), "1 to 3, 5, 7, 8");
  EXPECT_EQ(describe_numbers(rank_range(2, 64), 64), "2+");
}

TEST(NeededFeatures, FollowFromTheJob) {
  using enum Feature;
  const auto needs = [](const std::string& body, int ranks = 2) {
    return needed_features(scenario_from(body).job_at({.variant = "", .ranks = ranks}, 0));
  };
  EXPECT_THAT(needs(""), IsEmpty());
  EXPECT_THAT(needs("job = { accumulation = 2, clip_norm = 1 }"),
              ElementsAre(accumulation, clipping));
  EXPECT_THAT(needs("job.schedule.warmup_steps = 1"), ElementsAre(schedule));
  EXPECT_THAT(needs("job.schedule.decay = 'linear'"), ElementsAre(schedule));
  EXPECT_THAT(needs("job.data.extra_samples = 2"), IsEmpty());
  EXPECT_THAT(needs("job.data.extra_samples = 2", 3), ElementsAre(uneven_data));
  EXPECT_THAT(needs("job.validation = { extra_samples = 1, auc = true }"),
              ElementsAre(uneven_data, validation, auc));
  EXPECT_THAT(needs("job.data.custom_sampler = true"), ElementsAre(custom_sampler));
  EXPECT_THAT(needs("job.validation = { drop_last = true, unordered_keys = true }"),
              ElementsAre(validation, drop_last, unordered_keys));
  EXPECT_THAT(needs("[job.checkpoint]"), ElementsAre(checkpoints));
  EXPECT_THAT(needs("job.checkpoint = { name = 'e{epoch}', resume_step = 4 }"),
              ElementsAre(checkpoints, checkpoint_names, resume));
}

}  // namespace
}  // namespace rankcheck
