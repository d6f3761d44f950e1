#include "harness/catalog/scenario_file.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <regex>

#include "harness/job/job_json.h"
#include "harness/job/limits.h"
#include "tests/core/catalog/scenario_text.h"

namespace rankcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kFullBody = R"(source = "A café's log"
story = """
One.

Two."""
[job]
epochs = 3
accumulation = 2
clip_norm = 1
model = { architecture = "language", rare_branch = true, step_output = "dictionary" }
optimizer = { learning_rate = 0.5, weight_decay = 0.1, beta1 = 0.8, beta2 = 0.7, epsilon = 1e-6 }
schedule = { decay = "linear", warmup_steps = 1 }
loss_scale = { initial = 64, growth_interval = 5 }
validation = { samples_per_rank = 5, extra_samples = 2, drop_last = true }
checkpoint = { every_steps = 2, name = "{step}-{val_loss}", resume_step = 4 }
[job.data]
samples_per_rank = 12
extra_samples = 1
batch_size = 3
compare_seeds = true
seed_globally = false
custom_sampler = true
loader_workers = 2
[variants.plain]
[variants.bare]
model.step_output = "loss"
[matrix]
strategy = ["ddp", "single"]
backend = ["virtual"]
ranks = "1..2"
precision = ["fp16"]
[faults.zeta]
summary = "Broken."
fix = "Mend it."
[[faults.zeta.shows]]
where = { ranks = "2..", variant = ["bare"] }
check = "completion"
kind = "crash"
on_ranks = "1.."
error = "Expected String"
[[faults.zeta.shows]]
where = { ranks = [2] }
check = "gradient"
kind = "scaled"
needs_distinct_devices = true
[[faults.zeta.hides]]
where = { strategy = ["single"] }
[faults.alpha]
summary = "Broken too."
fix = "Mend that."
shows = [{ check = "loss", kind = "wrong" }]
)";

Point point(std::string variant, Strategy strategy, int ranks) {
  return {std::move(variant), strategy, Backend::virtual_gpus, ranks, Precision::fp16};
}

TEST(ScenarioFile, ReadsEveryKeyOfTheJob) {
  const Job job = scenario_from(kFullBody).job_at(point("plain", Strategy::ddp, 2), 7);
  EXPECT_EQ(Json(job), Json::parse(R"({
    "backend": "virtual", "strategy": "ddp", "precision": "fp16", "ranks": 2, "seed": 7,
    "epochs": 3, "accumulation": 2, "clip_norm": 1.0, "skip_non_finite": false,
    "model": {"architecture": "language", "rare_branch": true, "step_output": "dictionary",
              "batch_norm": false, "freeze_step": null, "unused_parameter": true, "dropout": false,
              "blocks": 2, "experts": 0, "label_smoothing": 0},
    "data": {"samples_per_rank": 12, "extra_samples": 1, "batch_size": 3, "shuffle": true,
             "compare_seeds": true, "seed_globally": false, "custom_sampler": true,
             "loader_workers": 2, "streamed": false, "augment": false},
    "optimizer": {"algorithm": "adamw", "learning_rate": 0.5, "weight_decay": 0.1, "momentum": 0,
                  "beta1": 0.8, "beta2": 0.7, "epsilon": 1e-6},
    "schedule": {"decay": "linear", "warmup_steps": 1},
    "loss_scale": {"initial": 64, "growth_interval": 5},
    "sharding": null,
    "validation": {"samples_per_rank": 5, "extra_samples": 2, "auc": false, "drop_last": true,
                   "unordered_keys": false, "mid_step": false, "interim": false},
    "checkpoint": {"every_steps": 2, "name": "{step}-{val_loss}", "resume_step": 4,
                   "resume_ranks": "same", "background": false, "resume_parallel": null},
    "parallel": null})"));
}

TEST(ScenarioFile, AVariantOverridesOnlyItsOwnKeys) {
  const Scenario scenario = scenario_from(kFullBody);
  Job expected = scenario.job_at(point("plain", Strategy::ddp, 2), 0);
  expected.model.step_output = StepOutput::loss;
  EXPECT_EQ(Json(scenario.job_at(point("bare", Strategy::ddp, 2), 0)), Json(expected));
}

TEST(ScenarioFile, KeepsTheOrderOfVariantsAndFaults) {
  const Scenario scenario = scenario_from(kFullBody);
  EXPECT_THAT(scenario.matrix.variants, ElementsAre("plain", "bare"));
  ASSERT_EQ(scenario.faults.size(), 2);
  EXPECT_EQ(scenario.faults[0].name, "zeta");
}

TEST(ScenarioFile, HasDefaultsForAllButTheSummary) {
  const Scenario scenario = scenario_from("");
  EXPECT_EQ(scenario.name, "sample");
  EXPECT_EQ(scenario.matrix.points().size(), 4 * 5);
  EXPECT_THAT(scenario.matrix.ranks, ElementsAre(1, 2, 3, 4, 8));
  EXPECT_EQ(Json(scenario.job_at(Point(), 0)), Json(Job()));
}

TEST(ScenarioFile, AnEmptyTableTurnsValidationOn) {
  EXPECT_TRUE(scenario_from("[job.validation]").job.validation);
}

TEST(ScenarioFile, SaysWhatAFaultMustDoAtEachPoint) {
  const FaultSpec fault = scenario_from(kFullBody).faults.at(0);
  const auto both = fault.expected_at(point("bare", Strategy::ddp, 2)).value();
  ASSERT_EQ(both.size(), 2);
  EXPECT_EQ(both[0].error, "Expected String");
  EXPECT_EQ(both[0].on_ranks, rank_range(1, 63));
  EXPECT_TRUE(both[1].needs_distinct_devices);
  EXPECT_EQ(fault.expected_at(point("plain", Strategy::ddp, 2)).value().size(), 1);
  EXPECT_TRUE(fault.expected_at(point("bare", Strategy::single, 1)).value().empty());
  EXPECT_FALSE(fault.expected_at(point("bare", Strategy::ddp, 1)));
}

TEST(ScenarioFile, ARuleReachesBeyondTheMatrixOnlyInRanks) {
  const FaultSpec fault = scenario_from(kFullBody).faults.at(1);
  Point beyond = point("bare", Strategy::ddp, 16);
  EXPECT_TRUE(fault.expected_at(beyond));
  beyond.precision = Precision::bf16;
  EXPECT_FALSE(fault.expected_at(beyond));
}

TEST(ScenarioFile, ReadsTheSameAsWindowsSavesIt) {
  const std::string text = std::string(kScenarioHead) + kFullBody;
  const Scenario saved =
      scenario_from_file_text("\xEF\xBB\xBF" + std::regex_replace(text, std::regex("\n"), "\r\n"));
  EXPECT_EQ(saved.story, "One.\n\nTwo.");
  EXPECT_EQ(saved.source, "A café's log");
  EXPECT_EQ(Json(saved.job), Json(scenario_from(kFullBody).job));
}

struct Mistake {
  std::string text;
  std::string message;  ///< From the line's number on.
};

void expect_refused(const std::string& head, const std::vector<Mistake>& mistakes) {
  for (const Mistake& mistake : mistakes) {
    EXPECT_THAT(usage_error_of([&] { scenario_from_file_text(head + mistake.text); }),
                HasSubstr("sample.toml:" + mistake.message))
        << mistake.text;
  }
}

TEST(ScenarioFile, RefusesABadHead) {
  expect_refused("", {
                         {"", "1: a scenario file starts with 'format = 1'"},
                         {"format = 2\nnew_key = 1", "1: format: format 2 needs a newer rankcheck"},
                         {"format = '1'", "1: format: expected an integer"},
                         {"format = 1", "1: the key 'summary' is missing"},
                         {"format = 1\nsummary = ' '", "2: summary: must not be blank"},
                         {"format = 1\nsummary = \"a\\nb\"", "2: summary: must be one line"},
                         {"format = 1\nsummary = \"open", "2: not valid TOML"},
                         {"format = 1\nformat = 1", "2: not valid TOML"},
                         {"format = 1\n[[]]", "2: not valid TOML"},
                     });
}

TEST(ScenarioFile, RefusesUnknownKeysAndWrongValues) {
  expect_refused(
      kScenarioHead,
      {
          {"[jobs]",
           "3: unknown key 'jobs' (did you mean 'job'?); the choices are format, summary"},
          {"[job]\nsteps = 2", "4: job: unknown key 'steps'; the choices are epochs, accumulation"},
          {"[job]\nranks = 2", "4: job: unknown key 'ranks' here; it belongs under [matrix]"},
          {"[job]\nbatch_size = 2",
           "4: job: unknown key 'batch_size' here; it belongs under [job.data]"},
          {"[job.data]\nepochs = 2",
           "4: job.data: unknown key 'epochs' here; it belongs under [job]"},
          {"[job]\nstory = 's'",
           "4: job: unknown key 'story' here; it belongs above the first table"},
          {"[variants.a]\nextra_samples = 1",
           "4: variants.a: unknown key 'extra_samples' here; it belongs under [variants.a.data] or "
           "under [variants.a.validation]"},
          {"job = 3", "3: job: expected a table, found 3"},
          {"job.epochs = '2'",
           "3: job.epochs: expected an integer from 1 to 10000, found the string"},
          {"job.epochs = 2.0",
           "3: job.epochs: expected an integer, found 2.0; write 2, with no decimal point"},
          {"job.epochs = 0", "3: job.epochs: expected an integer from 1"},
          {"job.epochs = 4294967298", "3: job.epochs: expected an integer from 1"},
          {"job.clip_norm = nan", "3: job.clip_norm: expected a finite number, found nan"},
          {"job.clip_norm = 0", "3: job.clip_norm: expected a number above 0"},
          {"job.loss_scale.initial = 1e39", "3: job.loss_scale.initial: expected a number above 0"},
          {"job.optimizer.beta1 = 1",
           "3: job.optimizer.beta1: expected a number from 0 to below 1"},
          {"job.optimizer.weight_decay = -1", "3: job.optimizer.weight_decay: expected 0, or"},
          {"job.data.shuffle = 1", "3: job.data.shuffle: expected true or false, found 1"},
          {"job.model.architecture = 'cnn'",
           "3: job.model.architecture: unknown architecture 'cnn'; the choices are mlp, language"},
          {"[variants.a]\nepoch = 1", "4: variants.a: unknown key 'epoch'"},
          {"[variants.'a/b']", "3: variants.a/b: a name has 1 to 64"},
      });
}

TEST(ScenarioFile, RefusesImpossibleJobs) {
  expect_refused(
      kScenarioHead,
      {
          {"job.model.rare_branch = true", "3: job.model.rare_branch: needs model.architecture"},
          {"job.validation.auc = true\nvariants.lm.model.architecture = 'language'",
           "3: job.validation.auc: needs model.architecture = \"mlp\" (in variant lm)"},
          {"job.optimizer.momentum = 0.9", "3: job.optimizer.momentum: needs optimizer.algorithm"},
          {"job.optimizer = { algorithm = 'sgd', beta2 = 0.5 }", "3: job.optimizer.beta2: needs"},
          {"job.data = { shuffle = false, compare_seeds = true }",
           "3: job.data.compare_seeds: needs"},
          {"job.data.samples_per_rank = 0",
           "3: job.data.samples_per_rank: at 1 rank, the training"},
          {"job.data.samples_per_rank = 20000\njob.data.batch_size = 100",
           "3: job.data.samples_per_rank: at 8 ranks, the training set's size is 160000"},
          {"job.validation = { samples_per_rank = 1, auc = true }",
           "3: job.validation.samples_per_rank: at 1 rank, the validation set's size is 1"},
          {"job.validation = { samples_per_rank = 3, drop_last = true }",
           "3: job.validation.drop_last: at 1 rank, it leaves too few"},
          {"job.epochs = 2501", "3: job.epochs: at 1 rank, the job has 10004 steps"},
          {"job.schedule.warmup_steps = 8",
           "3: job.schedule.warmup_steps: at 1 rank, must be below"},
      });
}

TEST(ScenarioFile, RefusesImpossibleCheckpoints) {
  expect_refused(
      std::string(kScenarioHead) + "[job.checkpoint]\n",
      {
          {"name = 'a/{step}'",
           "4: job.checkpoint.name: must be the name of a file, with no slash"},
          {"name = '{steps}'", "4: job.checkpoint.name: unknown field '{steps}' (did you mean"},
          {"name = '{step'", "4: job.checkpoint.name: unknown field '{step'"},
          {"name = '{step}}'", "4: job.checkpoint.name: unknown field '}'"},
          {"name = '{step}{val_loss}'",
           "4: job.checkpoint.name: {val_loss} needs a [job.validation]"},
          {"name = 'last'",
           "4: job.checkpoint.name: at 1 rank, the saves after steps 4 and 8 could"},
          {"name = '{epoch}'\nevery_steps = 2",
           "4: job.checkpoint.name: at 1 rank, the saves after steps 2 and 4 could"},
          {"every_steps = 9",
           "4: job.checkpoint.every_steps: at 1 rank, the job ends after step 8"},
          {"resume_step = 8",
           "4: job.checkpoint.resume_step: at 1 rank, must be a step after which"},
          {"every_steps = 3\nresume_step = 4",
           "5: job.checkpoint.resume_step: at 1 rank, must be a step after which a checkpoint is "
           "saved, before the end at 8; the choices are 3, 6"},
          {"resume_step = 6\n[job.data]\nextra_samples = 8",
           "4: job.checkpoint.resume_step: at 2 r"},
      });
}

TEST(ScenarioFile, ChecksTheJobAgainAtARankCountThatAnOptionBrings) {
  const Scenario scenario = scenario_from(
      "job.checkpoint.resume_step = 6\njob.data.extra_samples = 8\nmatrix.ranks = [1]");
  EXPECT_THAT(usage_error_of([&] { return scenario.job_at({.variant = "", .ranks = 2}, 0); }),
              HasSubstr("sample.toml:3: job.checkpoint.resume_step: at 2 ranks"));
}

TEST(ScenarioFile, RefusesABadMatrix) {
  expect_refused(
      std::string(kScenarioHead) + "[matrix]\n",
      {
          {"ranks = [1,\n65]", "5: matrix.ranks: expected an integer from 1 to 64, found 65"},
          {"ranks = [2, 2]", "4: matrix.ranks: expected each value once, found 2"},
          {"ranks = []", "4: matrix.ranks: expected a list of integers from 1 to 64"},
          {"ranks = '4..2'",
           "4: matrix.ranks: expected a list of integers from 1 to 64, or a range"},
          {"backend = []", R"(4: matrix.backend: expected a list of "gloo", "virtual")"},
          {"backend = 'gloo,'", "4: matrix.backend: expected values with commas between them"},
          {"precision = ['FP16']",
           "4: matrix.precision: unknown precision 'FP16' (did you mean 'fp16'"},
          {"strategy = ['single']\nranks = [2]",
           "4: matrix.strategy: 'single' exists only at 1 rank"},
      });
}

TEST(ScenarioFile, RefusesBadRules) {
  const std::string head = std::string(kScenarioHead) + "[faults.f]\nsummary = 's'\nfix = 'f'\n";
  expect_refused(head,
                 {
                     {"", "3: faults.f: the key 'shows' is missing"},
                     {"[faults.f.shows]",
                      "6: faults.f.shows: expected a list of tables, each under [[faults.f.s"},
                 });
  expect_refused(
      head + "[[faults.f.shows]]\n",
      {
          {"check = 'grad'",
           "7: faults.f.shows.check: unknown check 'grad'; the choices are compl"},
          {"check = 'loss'\nkind = 'crash'",
           "8: faults.f.shows.kind: unknown loss kind 'crash'; the"},
          {"check = 'completion'\nkind = 'crash'", "6: faults.f.shows: a crash needs 'error'"},
      });
  expect_refused(
      head + "[[faults.f.shows]]\ncheck = 'loss'\nkind = 'wrong'\n",
      {
          {"error = 'e'", "9: faults.f.shows.error: only goes with"},
          {"where.precision = ['fp16']", "9: faults.f.shows.where: matches no point of the matrix"},
          {"where.variant = ['a']",
           "9: faults.f.shows.where.variant: the scenario has no [variants]"},
          {"on_ranks = '1..'",
           "9: faults.f.shows.on_ranks: no process has such a rank at ddp, gloo, 1"},
          {"[[faults.f.hides]]\nwhere.ranks = [3]",
           "9: faults.f.hides: the fault cannot both show and hide at ddp, gloo, 3 ranks, fp32"},
      });
}

TEST(ScenarioFile, RefusesWhatIsTooLarge) {
  EXPECT_THAT(usage_error_of([] { scenario_from("#" + std::string(kMaxScenarioBytes, ' ')); }),
              HasSubstr("the limit is 65536"));
  std::string variants;
  for (int i = 0; i < 40; ++i) variants += fmt::format("[variants.v{}]\n", i);
  std::string deep = "a";
  while (deep.size() < kMaxScenarioBytes - 100) deep += ".a";
  expect_refused(kScenarioHead, {
                                    {"matrix.ranks = '1..64'\n" + variants,
                                     "4: variants: the matrix has 10240 points"},
                                    {deep + " = 1", "3: "},
                                });
}

}  // namespace
}  // namespace rankcheck
