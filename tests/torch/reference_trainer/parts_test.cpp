// The parts that need no process group. The pytest suite and `rankcheck reproduce` cover the rest.
#include <ATen/ATen.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <torch/csrc/jit/serialization/pickle.h>
#include <algorithm>
#include <cmath>
#include <limits>

#include "harness/support/layout.h"
#include "reference_trainer/checkpointer.h"
#include "reference_trainer/loss_scaler.h"
#include "reference_trainer/metrics.h"
#include "reference_trainer/optimizer.h"
#include "reference_trainer/sampler.h"
#include "reference_trainer/snapshot.h"

namespace reference {
namespace {

using rankcheck::Job;
using testing::ElementsAre;
using testing::IsEmpty;

Job job_on(rankcheck::Strategy strategy, int ranks, int samples) {
  Job job;
  job.strategy = strategy;
  job.ranks = ranks;
  job.accumulation = 2;
  job.data = {.samples_per_rank = 0, .extra_samples = samples, .batch_size = 2};
  return job;
}

/// Every row that any process gets in an epoch.
Rows epoch_of(const Job& job, int epoch) {
  Rows seen;
  for (int rank = 0; rank < job.processes(); ++rank) {
    const Sampler sampler(job, rank);
    for (const Rows& global_batch : sampler.global_batches(epoch)) {
      for (const Rows& batch : sampler.local_batches(global_batch)) {
        seen.insert(seen.end(), batch.begin(), batch.end());
      }
    }
  }
  return seen;
}

TEST(ReferenceSampler, UsesEachSampleOnceHoweverTheyDivide) {
  for (const int ranks : {1, 2, 3, 8}) {
    for (const int samples : {1, 7, 32, 33}) {
      Rows seen = epoch_of(job_on(rankcheck::Strategy::ddp, ranks, samples), 0);
      std::ranges::sort(seen);
      EXPECT_EQ(seen, first_rows(samples)) << ranks << " ranks";
    }
  }
}

TEST(ReferenceSampler, DealsOrderedDataInStrides) {
  Job job = job_on(rankcheck::Strategy::ddp, 3, 13);
  job.data.shuffle = false;
  const Sampler sampler(job, 1);
  const std::vector<Rows> steps = sampler.global_batches(0);

  ASSERT_EQ(steps.size(), 2);
  EXPECT_THAT(sampler.local_batches(steps[0]), ElementsAre(Rows{1, 4}, Rows{7, 10}));
  EXPECT_THAT(sampler.local_batches(steps[1]), IsEmpty());
  EXPECT_THAT(Sampler(job, 0).local_batches(steps[1]), ElementsAre(Rows{12}));
}

TEST(ReferenceSampler, GivesADataParallelProcessABatchForAllItsDevices) {
  const Sampler sampler(job_on(rankcheck::Strategy::dp, 3, 8), 0);
  EXPECT_THAT(sampler.local_batches(first_rows(8)), ElementsAre(first_rows(6), Rows{6, 7}));
}

TEST(ReferenceSampler, OrderDependsOnSeedAndEpochAlone) {
  Job job = job_on(rankcheck::Strategy::ddp, 2, 32);
  const Rows order = epoch_of(job, 0);
  at::manual_seed(99);
  EXPECT_EQ(epoch_of(job, 0), order);
  EXPECT_NE(epoch_of(job, 1), order);
  job.seed = 5;
  EXPECT_NE(epoch_of(job, 0), order);
}

std::vector<double> rates(rankcheck::ScheduleSpec schedule) {
  Job job;
  job.epochs = 1;
  job.data = {.samples_per_rank = 6, .batch_size = 1};
  job.optimizer.learning_rate = 12;
  job.schedule = schedule;
  std::vector<double> result;
  for (int update = 0; update <= job.total_steps(); ++update) {
    result.push_back(scheduled_rate(job, update));
  }
  return result;
}

TEST(ReferenceSchedule, WarmsUpThenHoldsOrDecays) {
  using enum rankcheck::Decay;
  EXPECT_THAT(rates({constant, 2}), ElementsAre(4, 8, 12, 12, 12, 12, 12));
  EXPECT_THAT(rates({linear, 2}), ElementsAre(4, 8, 12, 9, 6, 3, 0));
  EXPECT_THAT(rates({linear, 0}), ElementsAre(12, 10, 8, 6, 4, 2, 0));
  EXPECT_EQ(rates({linear, 6}).back(), 0);
}

LossScaler scaler_for(rankcheck::Precision precision, double initial) {
  Job job;
  job.precision = precision;
  job.loss_scale = {.initial = initial, .growth_interval = 2};
  return LossScaler(job);
}

TEST(ReferenceScaler, HalvesOnOverflowAndDoublesAfterACleanInterval) {
  LossScaler scaler = scaler_for(rankcheck::Precision::fp16, 8);
  std::vector<double> scales;
  for (const bool overflowed : {false, true, false, false, false, false}) {
    scaler.update(overflowed);
    scales.push_back(scaler.scale());
  }
  EXPECT_THAT(scales, ElementsAre(8, 4, 4, 8, 8, 16));
}

TEST(ReferenceScaler, StopsGrowingAtTheEndOfFp32) {
  LossScaler scaler = scaler_for(rankcheck::Precision::fp16, std::ldexp(1, 127));
  scaler.update(false);
  scaler.update(false);
  EXPECT_EQ(scaler.scale(), std::ldexp(1, 127));
}

TEST(ReferenceScaler, ScalesTheGradientAndNotTheLoss) {
  LossScaler scaler = scaler_for(rankcheck::Precision::fp16_weights, 8);
  const at::Tensor weight = at::full({}, 2.0).requires_grad_();
  const at::Tensor loss = weight * 3;

  scaler.backward(loss);
  EXPECT_EQ(loss.item<double>(), 6);
  EXPECT_EQ(weight.grad().item<double>(), 24);
  scaler.unscale({weight.grad()});
  EXPECT_EQ(weight.grad().item<double>(), 3);
}

TEST(ReferenceScaler, SeesOverflowOnlyUnderFp16) {
  const LossScaler fp16 = scaler_for(rankcheck::Precision::fp16, 8);
  const LossScaler bf16 = scaler_for(rankcheck::Precision::bf16, 8);
  const at::Tensor infinite = at::full({1}, std::numeric_limits<float>::infinity());

  EXPECT_FALSE(fp16.overflowed({at::ones({2, 2})}));
  EXPECT_TRUE(fp16.overflowed({at::ones({2, 2}), infinite}));
  EXPECT_TRUE(fp16.overflowed({infinite - infinite}));
  EXPECT_FALSE(bf16.overflowed({infinite}));
  EXPECT_EQ(bf16.scale(), 1);
}

rankcheck::Samples with_targets(const std::vector<std::int64_t>& targets) {
  return {.ids = {}, .inputs = {}, .targets = at::tensor(targets)};
}

double auc_of(const std::vector<float>& scores, const std::vector<std::int64_t>& labels) {
  const at::Tensor column = at::tensor(scores);
  Auc auc(at::kCPU);
  auc.add(with_targets(labels), {.loss = {}, .logits = at::stack({-column, column}, 1)});
  return auc.value().item<double>();
}

TEST(ReferenceMetrics, AucCountsOrderedPairsAndHalfOfTheTies) {
  EXPECT_EQ(auc_of({1, 2, 3, 4}, {0, 0, 1, 1}), 1);
  EXPECT_EQ(auc_of({4, 1, 3, 2}, {1, 0, 0, 1}), 0.75);
  EXPECT_EQ(auc_of({1, 2, 2, 3}, {0, 0, 1, 1}), 0.875);
  EXPECT_EQ(auc_of({7, 7, 7}, {0, 1, 1}), 0.5);
  EXPECT_TRUE(std::isnan(auc_of({1, 2}, {1, 1})));
}

TEST(ReferenceMetrics, MeanLossWeighsBatchesByTheirTargets) {
  MeanLoss mean(at::kCPU);
  mean.add(with_targets({1, 1, 1}), {.loss = at::full({}, 1.0), .logits = {}});
  mean.add(with_targets({1, -100, -100}), {.loss = at::full({}, 5.0), .logits = {}});
  EXPECT_EQ(mean.value().item<double>(), 2);
}

TEST(ReferenceCheckpointer, FillsInTheTemplateAndNothingElse) {
  Job job;  // Four steps to an epoch.
  job.checkpoint = {
      .every_steps = 0, .name = "{epoch}-{step}-{step}-{x}-{val_loss}", .resume_step = {}};
  const Checkpointer checkpointer(job, World({}, {at::kCPU}));

  EXPECT_EQ(checkpointer.file_name({.steps = 8, .val_loss = 0.69315001}), "1-8-8-{x}-0.6932.pt");
  EXPECT_TRUE(checkpointer.is_due({.steps = 8, .val_loss = {}}));
  EXPECT_FALSE(checkpointer.is_due({.steps = 9, .val_loss = {}}));
}

Snapshot small_snapshot() {
  Snapshot snapshot;
  snapshot.progress = {.steps = 7, .val_loss = 0.25};
  snapshot.weights.insert("layer.weight", at::arange(6.0).view({2, 3}));
  snapshot.optimizer.updates = 5;
  snapshot.optimizer.moments["layer.weight"].insert("momentum_buffer", at::ones({2, 3}));
  snapshot.scaler = {.scale = 512, .clean_steps = 3};
  return snapshot;
}

TEST(ReferenceSnapshot, ComesBackAsItWasSaved) {
  const Snapshot saved = small_snapshot();
  const Snapshot loaded = deserialize(serialize(saved));

  EXPECT_EQ(loaded.progress.steps, 7);
  EXPECT_EQ(loaded.progress.val_loss, 0.25);
  EXPECT_TRUE(loaded.weights["layer.weight"].equal(saved.weights["layer.weight"]));
  EXPECT_EQ(loaded.optimizer.updates, 5);
  EXPECT_TRUE(
      loaded.optimizer.moments.at("layer.weight")["momentum_buffer"].equal(at::ones({2, 3})));
  EXPECT_EQ(loaded.scaler.scale, 512);
  EXPECT_EQ(loaded.scaler.clean_steps, 3);
}

TEST(ReferenceSnapshot, OfFormatOneStillOpens) {
  // In a build tree, the catalog is a link into the checkout.
  const std::string bytes =
      rankcheck::read_file(std::filesystem::canonical(rankcheck::catalog_folder()) /
                           "../tests/released/format-1/checkpoint.pt");
  const Snapshot loaded = deserialize({bytes.begin(), bytes.end()});

  EXPECT_EQ(loaded.progress.steps, 4);
  EXPECT_NEAR(loaded.progress.val_loss.value_or(0), 0.5037, 1e-4);
  EXPECT_EQ(loaded.weights.size(), 6);
  EXPECT_THAT(loaded.optimizer.moments.at("hidden.weight")["exp_avg"].sizes(), ElementsAre(32, 32));
  EXPECT_EQ(loaded.optimizer.updates, 4);
  EXPECT_EQ(loaded.scaler.scale, 512);
  EXPECT_EQ(loaded.scaler.clean_steps, 1);
}

TEST(ReferenceSnapshot, OfALaterFormatIsRefused) {
  c10::Dict<std::string, std::int64_t> later;
  later.insert("format", 2);
  EXPECT_THAT([&] { deserialize(torch::jit::pickle_save(later)); },
              testing::ThrowsMessage<c10::Error>(
                  testing::HasSubstr("has format 2, and this trainer reads 1")));
}

TEST(ReferenceSnapshot, IsRefusedWhenCutOff) {
  std::vector<char> bytes = serialize(small_snapshot());
  bytes.resize(bytes.size() / 2);
  EXPECT_THROW(deserialize(bytes), c10::Error);
}

}  // namespace
}  // namespace reference
