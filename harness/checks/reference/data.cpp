// The ranks' shards cover the data once per epoch, in the job's batches and in the job's order.
// Only an epoch's last step may repeat samples, to pad its batches.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "harness/checks/reference/checks.h"
#include "harness/checks/reference/tolerance.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

// An order is held against a trainer only if a fair shuffle gives it less often than this.
constexpr double kRareChance = 1e-7;
// Relative to their size, equal draws differ by far less than this, and independent ones by far
// more.
constexpr double kSameNoise = 1e-4;

/// The samples that each device of each rank took, in order.
using Order = std::map<std::pair<int, std::string>, Ids>;

Order order_of(const Launch& launch, int epoch) {
  Order order;
  const int steps = launch.job.steps_per_epoch();
  for (const int rank : launch.data_ranks()) {
    for (const Step& step :
         std::span(launch.traces[rank].steps).subspan(1L * epoch * steps, steps)) {
      for (const Forward& batch : step.micro_batches) {
        Ids& ids = order[{rank, batch.batch_device}];
        ids.insert(ids.end(), batch.ids.begin(), batch.ids.end());
      }
    }
  }
  return order;
}

/// The chance that a fair shuffle leaves each device's samples in one given order.
double chance_of(const Order& order) {
  double chance = 1;
  for (const auto& [device, ids] : order) {
    for (std::size_t n = 2; n <= ids.size(); ++n) chance /= static_cast<double>(n);
  }
  return chance;
}

std::string some_of(const Ids& ids) {
  constexpr std::size_t kShown = 8;
  return fmt::format("{}{}", fmt::join(std::span(ids).first(std::min(kShown, ids.size())), ", "),
                     ids.size() > kShown ? ", ..." : "");
}

std::optional<Finding> judge_batches(const Launch& launch, int index, int rank) {
  const Job& job = launch.job;
  const Step& step = launch.traces[rank].steps[index];
  for (const std::int64_t id : step.ids()) {
    if (id >= 0 && id < job.training_samples()) continue;
    return Finding{.kind = "unknown-sample",
                   .rank = rank,
                   .step = index,
                   .message = fmt::format("trained on sample {}, but the training set is 0 to {}",
                                          id, job.training_samples() - 1)};
  }
  Ids sizes;
  for (const Forward& batch : step.micro_batches) sizes.push_back(std::ssize(batch.ids));
  const int count = job.accumulation * job.ranks / job.processes();
  const auto fits = [&](std::int64_t size) { return size <= job.data.batch_size; };
  const bool may_be_short = launch.is_short_step(index);
  if (may_be_short ? std::ssize(sizes) <= count && std::ranges::all_of(sizes, fits)
                   : sizes == Ids(count, job.data.batch_size)) {
    return std::nullopt;
  }
  return Finding{
      .kind = "batch-size",
      .rank = rank,
      .step = index,
      .message = fmt::format("the micro-batches have [{}] samples, not {}{} x {}", some_of(sizes),
                             may_be_short ? "at most " : "", count, job.data.batch_size)};
}

using Uses = std::map<std::int64_t, int>;

/// Takes out of an epoch's `uses` what pads its last step. As with `DistributedSampler`, that
/// repeats samples from earlier steps or, if there are none, goes round the data again. Padding
/// that is given no weight may be any sample.
void discount_padding(const Subject& subject, int epoch, Uses& uses) {
  const Launch& launch = subject.launch;
  const int last = ((epoch + 1) * launch.job.steps_per_epoch()) - 1;
  if (!launch.is_short_step(last)) return;
  Ids counted;
  for (const int rank : launch.data_ranks()) {
    std::ranges::copy(launch.traces[rank].steps[last].ids(), std::back_inserter(counted));
  }
  for (const std::int64_t id : counted) --uses[id];
  if (last < std::ssize(subject.replay.steps()))
    counted = ids_of(subject.replay.steps()[last].shares);

  const int samples = launch.job.training_samples();
  const auto rounds = (std::ssize(counted) + samples - 1) / samples;
  const bool is_only_step = launch.job.steps_per_epoch() == 1;
  for (const std::int64_t id : std::set(counted.begin(), counted.end())) {
    const auto count = static_cast<int>(std::ranges::count(counted, id));
    if (uses[id] == 0) uses[id] = is_only_step && count <= rounds ? 1 : count;
  }
}

void judge_epoch(const Subject& subject, int epoch, CheckResult& result) {
  const Launch& launch = subject.launch;
  const Job& job = launch.job;
  const auto note = [&](const char* kind, const std::string& what, std::string detail,
                        std::string likely, std::optional<int> rank = {}) {
    result.note(Finding{.kind = kind,
                        .rank = rank,
                        .step = epoch * job.steps_per_epoch(),
                        .message = fmt::format("epoch {} {}", epoch, what),
                        .detail = std::move(detail),
                        .likely = std::move(likely)});
  };
  Order order = order_of(launch, epoch);
  if (job.data.shuffle && epoch > 0 && chance_of(order) < kRareChance &&
      order == order_of(launch, epoch - 1) &&
      std::ranges::count(result.findings, "not-shuffled", &Finding::kind) == 0) {
    note("same-order", "repeats the order of the one before", "",
         "the sampler is not told the epoch");
  }

  Uses uses;
  for (const auto& [device, ids] : order) {
    for (const std::int64_t id : ids) ++uses[id];
  }
  Uses unpadded = uses;
  // If samples are left out, then those that come again are no padding.
  if (std::ssize(uses) >= job.training_samples()) discount_padding(subject, epoch, unpadded);
  Ids repeated;
  Ids missed;
  for (std::int64_t id = 0; id < job.training_samples(); ++id) {
    if (unpadded[id] != 1) (unpadded[id] == 0 ? missed : repeated).push_back(id);
  }
  if (!repeated.empty()) {
    note("duplicated", fmt::format("uses {} more than once", count_of(repeated.size(), "sample")),
         "ids " + some_of(repeated),
         missed.empty() ? "the shards are padded, and not with samples from earlier steps"
                        : "the shards overlap: the ranks do not split one common order");
  }
  if (!missed.empty()) {
    note("missed",
         fmt::format("leaves out {} of {} samples", missed.size(), job.training_samples()),
         "ids " + some_of(missed), "");
  }

  // Padding repeats early samples at the end, which is no change of order.
  for (auto& [device, ids] : order)
    std::erase_if(ids, [&](std::int64_t id) { return uses[id] > 1; });
  const auto unsorted = std::ranges::find_if_not(
      order, [](const auto& entry) { return std::ranges::is_sorted(entry.second); });
  if (!job.data.shuffle && unsorted != order.end()) {
    note("reordered", "is shuffled, but the job keeps its data in order",
         "ids " + some_of(unsorted->second), "the sampler shuffles unless it is told not to",
         unsorted->first.first);
  }
  if (job.data.shuffle && unsorted == order.end() && chance_of(order) < kRareChance) {
    note("not-shuffled", "is in stored order, but the job shuffles its data", "", "");
  }
}

/// A framework may shuffle a custom sampler's order again as it shards it, and the samples then do
/// not show that the sampler is stuck. So it claims the epoch for which it draws. A loader that
/// prefetches may draw early, but never late.
std::optional<Finding> judge_sampler_epochs(const Launch& launch, int rank) {
  for (const Claim& claim : launch.traces[rank].claims) {
    if (claim.name != "sampler_epoch" || claim.value.element_count() != 1) continue;
    const int epoch = claim.steps_done / launch.job.steps_per_epoch();
    const double drawn = claim.value.values()[0];
    if (drawn >= epoch || epoch >= launch.job.epochs) continue;
    return Finding{.kind = "same-order",
                   .rank = rank,
                   .step = claim.steps_done,
                   .message = fmt::format("in epoch {}, the sampler draws the order of epoch {}",
                                          epoch, drawn),
                   .likely = "the sampler is not told the epoch"};
  }
  return std::nullopt;
}

/// The noise is what a micro-batch's inputs have beyond the stored ones.
void judge_augmentation(const Subject& subject, CheckResult& result) {
  struct Drawn {
    int rank;
    int step;
    Values noise;
  };
  const TensorData& features = subject.evidence.inputs.features;
  const Values stored = features.values();
  const std::int64_t width = features.shape.at(1);
  std::multimap<double, Drawn> drawn;  // Keyed by the first element of the noise.
  for (int step = 0; step < std::ssize(subject.replay.steps()); ++step) {
    for (int rank = 0; rank < subject.launch.processes(); ++rank) {
      for (const WeightedBatch& batch : subject.replay.steps()[step].shares[rank]) {
        // Only the first sample's noise is kept, so that batches of any size can be compared.
        Values noise(width);
        for (std::int64_t i = 0; i < width; ++i)
          noise[i] = batch.inputs.at(i) - stored.at((batch.ids[0] * width) + i);
        const auto note = [&](const char* kind, std::string message, std::string likely) {
          result.note(Finding{.kind = kind,
                              .rank = rank,
                              .step = step,
                              .message = std::move(message),
                              .likely = std::move(likely)});
        };
        if (norm(noise) == 0)
          return note("not-augmented", "trains on the stored inputs, with no noise", "");
        const double near = kSameNoise * norm(noise);
        for (const auto& [first, earlier] : std::ranges::subrange(
                 drawn.lower_bound(noise[0] - near), drawn.upper_bound(noise[0] + near))) {
          if (distance(noise, earlier.noise) > near) continue;
          return note("same-noise",
                      fmt::format("draws the noise that rank {} drew in step {}", earlier.rank,
                                  earlier.step),
                      "generators that should differ by rank, worker or epoch have one seed");
        }
        drawn.emplace(noise[0], Drawn{rank, step, noise});
      }
    }
  }
}

CheckResult compare_seeds(const Launch& main, const Launch& reseeded) {
  const int steps = main.job.steps_per_epoch();
  if (main.common_steps() < steps || reseeded.common_steps() < steps) {
    return CheckResult::no_evidence("a launch took too few steps to compare the seeds' orders");
  }
  const Order order = order_of(reseeded, 0);
  if (order != order_of(main, 0)) return {};
  if (chance_of(order) >= kRareChance) {
    return CheckResult::no_evidence("with so few samples, two seeds may give one order by chance");
  }
  return {{Finding{.kind = "seed-ignored",
                   .step = 0,
                   .message = fmt::format("seed {} gives the order of seed {}", reseeded.job.seed,
                                          main.job.seed),
                   .likely = "the shuffle's generator does not derive from the job's seed"}}};
}

}  // namespace

CheckResult check_data(const Subject& subject) {
  const Launch& launch = subject.launch;
  const Job& job = launch.job;
  // The resume check compares a resumed launch's samples with the main one's.
  if (launch.resumes()) return CheckResult::not_applicable();
  if (launch.kind == LaunchKind::reseeded) return compare_seeds(subject.evidence.main(), launch);
  const bool lost_steps = launch.shard_defect && launch.shard_defect->kind == "shards";
  if (!launch.has_steps() || lost_steps) return CheckResult::no_evidence("no step was seen");

  for (int rank = 0; rank < launch.processes() && launch.is_complete(); ++rank) {
    const std::size_t steps = launch.traces[rank].steps.size();
    if (std::cmp_equal(steps, job.total_steps())) continue;
    // Where the epochs begin is then unknown, so nothing else can be judged.
    return {{Finding{
        .kind = "step-count",
        .rank = rank,
        .message = fmt::format("took {}, not {}", count_of(steps, "step"), job.total_steps()),
        .detail = fmt::format("{} of {} samples, at {} a step", count_of(job.epochs, "epoch"),
                              job.training_samples(), job.samples_per_step()),
        .expected = job.total_steps(),
        .observed = steps}}};
  }
  if (launch.common_steps() == 0) return CheckResult::no_evidence("no step was taken by all ranks");
  if (launch.data_ranks().empty()) return CheckResult::no_evidence("no batch was reported");
  for (int step = 0; step < launch.common_steps(); ++step) {
    const std::optional<int> rank = launch.rank_out_of_line(step);
    if (!rank) continue;
    return {{Finding{.kind = "not-shared",
                     .rank = rank,
                     .step = step,
                     .message = "has other samples than the ranks that hold the rest of its model",
                     .likely = "the sampler is given the global rank, not the data-parallel one"}}};
  }

  CheckResult result;
  for (int epoch = 0; epoch < launch.common_steps() / job.steps_per_epoch(); ++epoch) {
    judge_epoch(subject, epoch, result);
  }
  for (int rank = 0; rank < launch.processes(); ++rank) {
    result.note(judge_sampler_epochs(launch, rank));
  }
  for (int step = 0; step < launch.common_steps(); ++step) {
    for (const int rank : launch.data_ranks()) result.note(judge_batches(launch, step, rank));
  }
  if (job.data.augment) judge_augmentation(subject, result);
  return result;
}

}  // namespace rankcheck
