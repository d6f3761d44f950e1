#include "harness/job/parallel_rules.h"

#include <gmock/gmock.h>

#include "tests/core/catalog/scenario_text.h"

namespace rankcheck {
namespace {

Scenario split_scenario(const std::string& keys) {
  return scenario_from("[job]\nmodel.architecture = \"transformer\"\n" + keys);
}

Job split_job(const std::string& keys, int ranks) {
  return split_scenario(keys).job_at({.variant = "", .ranks = ranks}, 0);
}

TEST(Layout, ThatNoNumberOfRanksCanHaveIsRefused) {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"parallel = { tensor = 4, context = 2 }", "must divide the model's 4 heads"},
      {"parallel.sequence = true", "sequence needs a tensor above 1"},
      {"parallel.pipeline = 3", "pipeline must divide model.blocks, which is 2"},
      {"parallel.expert = 2", "model.experts must be a multiple of expert"},
      {"parallel.pipeline = \"every\"", "a number of ranks, or \"all\""},
      {"parallel.tensor = 2\ndata.extra_samples = 1", "needs full steps"},
      {"parallel.tensor = 2\nvalidation = {}", "does not go with a [job.parallel] table"},
  };
  for (const auto& mistake : mistakes) {
    EXPECT_THAT(usage_error_of([&] { split_scenario(mistake.first); }),
                testing::HasSubstr(mistake.second));
  }
}

TEST(Layout, ThatDoesNotFitTheRanksIsSkipped) {
  const std::string keys = "parallel = { tensor = 2, pipeline = 2 }";
  EXPECT_EQ(find_undefined(split_job(keys, 6), {}), "the layout needs a multiple of 4 ranks");
  EXPECT_EQ(find_undefined(split_job(keys, 8), {}), std::nullopt);
  EXPECT_EQ(split_job(keys, 8).data_ranks(), 2);
  // Or a trainer that declares no parallelism would run it.
  EXPECT_NE(find_undefined(split_job("parallel.pipeline = \"all\"", 1), {}), std::nullopt);
}

TEST(Layout, OverAllRanksGivesEachABlockOrAnExpert) {
  EXPECT_EQ(split_job("parallel.pipeline = \"all\"", 5).model.blocks, 5);
  const Job job = split_job("model.experts = 4\nparallel.expert = \"all\"", 3);
  EXPECT_EQ(job.parallel->expert, 3);
  EXPECT_EQ(job.model.experts, 6);
}

TEST(Layout, OfAResumeKeepsTheGlobalBatchAndNeedsTheFeaturesOfBoth) {
  const Job job = split_job(
      "parallel.tensor = 4\ncheckpoint = { resume_step = 4, resume_parallel.context = 2 }", 4);
  EXPECT_EQ(resumed_job(job).data.batch_size, 2);
  EXPECT_EQ(resumed_job(job).training_samples(), job.training_samples());
  EXPECT_THAT(needed_features(job),
              testing::IsSupersetOf(
                  {Feature::tensor_parallel, Feature::context_parallel, Feature::resharding}));
}

}  // namespace
}  // namespace rankcheck
