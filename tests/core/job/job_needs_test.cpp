// The keys for sharding, streams, resizing and disruptions.
#include <gmock/gmock.h>

#include "harness/job/inputs.h"
#include "harness/job/job_rules.h"
#include "harness/job/limits.h"
#include "tests/core/catalog/scenario_text.h"

namespace rankcheck {
namespace {

using testing::HasSubstr;

TEST(ShardGroups, DivideTheRanksAndKeepWithinTheLimit) {
  const auto size_at = [](int ranks, int limit) {
    Job job;
    job.ranks = ranks;
    job.sharding = ShardingSpec{limit};
    return job.shard_group_size();
  };
  EXPECT_EQ(size_at(6, 0), 6);
  EXPECT_EQ(size_at(6, 4), 3);
  EXPECT_EQ(size_at(5, 4), 1);
  EXPECT_EQ(size_at(2, 8), 2);
}

TEST(Streams, ShareOutTheSamplesAndLastAsLongAsTheLongest) {
  Job job;
  job.ranks = 3;
  job.data = {.samples_per_rank = 8, .extra_samples = 5, .batch_size = 4, .streamed = true};
  EXPECT_EQ(training_ids(job, 0).count, 13);
  EXPECT_EQ(training_ids(job, 1).first, 13);
  EXPECT_EQ(training_ids(job, 2).first + training_ids(job, 2).count, job.training_samples());
  EXPECT_EQ(job.steps_per_epoch(), 4);
}

TEST(ResumedJob, HasTheSameDataAndStepsAtEveryRankCount) {
  for (const ResumeRanks wanted : {ResumeRanks::fewer, ResumeRanks::more}) {
    for (int ranks = 1; ranks <= kMaxRanks; ++ranks) {
      Job job;
      job.ranks = ranks;
      job.data = {.samples_per_rank = 24, .extra_samples = 1, .batch_size = 6};
      job.validation.emplace();
      job.checkpoint.emplace().resume_ranks = wanted;
      const Job resumed = resumed_job(job);
      EXPECT_EQ(resumed.training_samples(), job.training_samples());
      EXPECT_EQ(resumed.validation_samples(), job.validation_samples());
      EXPECT_EQ(resumed.samples_per_step(), job.samples_per_step());
      if (ranks == 3) {
        EXPECT_EQ(resumed.ranks, wanted == ResumeRanks::more ? 6 : 2);
      }
    }
  }
}

TEST(DisruptionKey, OfAVariantTakesThePlaceOfTheJobs) {
  const Scenario scenario = scenario_from(R"([job]
disruption = { kind = "stop", rank = 0, seconds = 2 }
[variants.as-it-is]
[variants.other]
disruption = { kind = "kill", collective = 3 })");
  EXPECT_EQ(scenario.jobs.at("as-it-is").disruption()->seconds, 2);
  const Disruption other = scenario.jobs.at("other").disruption().value();
  EXPECT_EQ(other.collective, 3);
  EXPECT_FALSE(other.strikes(0, 3));
  EXPECT_TRUE(other.strikes(2, 3));
}

TEST(ImpossibleKeys, AreRefusedWithTheirLine) {
  const std::map<std::string, std::string> errors = {
      {"disruption = { step = 1 }", "kind"},
      {"disruption = { kind = \"kil\" }", "did you mean 'kill'?"},
      {"disruption = { kind = \"kill\", seconds = 1 }", "means nothing to kill"},
      {"disruption = { kind = \"infinity\", collective = 1 }", "means nothing to infinity"},
      {"disruption = { kind = \"kill\", step = 8 }", "below the job's number of steps, 8"},
      {"disruption = { kind = \"full-disk\" }", "needs a [job.checkpoint] table"},
      {"disruption = { kind = \"full-disk\", step = 3 }\ncheckpoint = {}", "the choices are 4"},
      {"disruption = { kind = \"infinity\" }", "needs skip_non_finite = true"},
      {"data = { streamed = true }", "needs data.shuffle = false"},
      {"model = { batch_norm = true }\naccumulation = 2", "needs accumulation = 1"},
      {"model = { batch_norm = true }\ndata = { extra_samples = 1 }", "a sample for every rank"},
      {"model = { freeze_step = 8 }", "below the job's number of steps"},
      {"validation = { mid_step = true }", "an accumulation of 2 or more"},
      {"checkpoint = { resume_ranks = \"more\" }", "needs checkpoint.resume_step"}};
  for (const auto& entry : errors) {
    const std::string error = usage_error_of([&] { scenario_from("[job]\n" + entry.first); });
    EXPECT_THAT(error, HasSubstr("sample.toml:4:")) << entry.first;
    EXPECT_THAT(error, HasSubstr(entry.second)) << entry.first;
  }
}

}  // namespace
}  // namespace rankcheck
