#include "harness/checks/consistency/data.h"

#include <fmt/format.h>

#include <algorithm>

namespace rankcheck::watch {
namespace {

constexpr std::size_t kMostDataSets = 256;

/// Each worker's first batch is the same, and the batch after those is not.
bool workers_repeat(const Epoch& epoch) {
  const std::vector<Digest>& batches = epoch.batches;
  return epoch.workers > 1 && std::ssize(batches) > epoch.workers &&
         std::ranges::count(batches, batches.front()) == epoch.workers &&
         batches.back() != batches.front();
}

}  // namespace

void DataChecks::add(const StepPair& steps) {
  const Digest batch = steps.first->batch;
  if (batch == 0 || steps.second->batch == 0) return;
  Batches& batches = batches_[{steps.first_rank, steps.second_rank}];
  ++batches.compared;
  if (batch != steps.second->batch) return;
  if (batches.same++ == 0) {
    batches.first_step = steps.first->step;
    batches.first = batch;
    batches.source = steps.second->backward;
  }
  batches.vary = batches.vary || batch != batches.first;
}

void DataChecks::add(int rank, int step, const Epoch& epoch) {
  if (workers_repeat(epoch)) {
    findings_.note(
        {.check = Check::data,
         .kind = "duplicated",
         .rank = rank,
         .step = step,
         .message = fmt::format("the loader's {} workers all give the same batches", epoch.workers),
         .likely = "split an IterableDataset by torch.utils.data.get_worker_info()",
         .source = epoch.source});
  }
  if (!epoch.shuffler) return;
  std::map<std::string, Digest>& orders = ranks_.at(rank).orders;
  if (orders.size() > kMostDataSets) orders.clear();
  const auto [last, is_first] = orders.try_emplace(epoch.data, epoch.order);
  if (is_first) return;
  findings_.judge(Check::data);
  if (std::exchange(last->second, epoch.order) != epoch.order) return;
  findings_.note(
      {.check = Check::data,
       .kind = "same-order",
       .rank = rank,
       .step = step,
       .message = *epoch.shuffler + " repeats the order of the epoch before",
       .likely = epoch.shuffler->find("Distributed") != std::string::npos
                     ? "call sampler.set_epoch(epoch) at the start of every epoch"
                     : "let the shuffle's seed depend on the epoch, or seed it only once",
       .source = epoch.source});
}

void DataChecks::add(int rank, int step, const Samples& samples) {
  Rank& seen = ranks_.at(rank);
  for (const Digest row : samples.rows)
    seen.batch_of.emplace(row, static_cast<int>(seen.step_of.size()));
  seen.step_of.push_back(step);
  seen.source = samples.source;
}

/// One batch that is the same throughout is a benchmark's, or the whole data set.
std::optional<Finding> DataChecks::same_batches(int first, int second) const {
  constexpr double kNearlyAll = 0.9;
  const auto found = batches_.find({first, second});
  if (found == batches_.end()) return std::nullopt;
  const Batches& batches = found->second;
  if (!batches.vary || batches.same < kNearlyAll * batches.compared) return std::nullopt;
  return Finding{
      .step = batches.first_step,
      .message = fmt::format("trains on the same batches as rank {}", first),
      .detail = fmt::format("in {} of {} steps", batches.same, batches.compared),
      .likely = "give each rank its own shard, with a DistributedSampler or a seed of its own",
      .source = ranks_[second].source ? ranks_[second].source : batches.source};
}

/// Ranks that draw with replacement meet each other's samples about as often as their own, so the
/// odds of this many before the first of their own are 1 in 2 to that power. Padding repeats fewer
/// samples than there are ranks.
std::optional<Finding> DataChecks::overlap(int first, int second) const {
  constexpr std::size_t kFewestBatches = 3;
  constexpr std::size_t kMostByChance = 12;
  const Rank& other = ranks_[first];
  const Rank& own = ranks_[second];
  const std::size_t batches = std::min(other.step_of.size(), own.step_of.size());
  std::size_t total = 0;
  std::size_t shared = 0;
  std::size_t first_batch = batches;
  for (const auto& [row, batch] : own.batch_of) {
    if (std::cmp_greater_equal(batch, batches)) continue;
    ++total;
    const auto found = other.batch_of.find(row);
    if (found == other.batch_of.end() || std::cmp_greater_equal(found->second, batches)) continue;
    ++shared;
    first_batch = std::min<std::size_t>(first_batch, std::max(batch, found->second));
  }
  if (batches < kFewestBatches || shared <= std::max(kMostByChance, ranks_.size())) return {};
  // Small batches can get into the second epoch before a sample shows it, and the other rank had
  // some of those. But then no sample is shared until the last batches.
  if (first_batch + 1 >= batches) return std::nullopt;
  return Finding{
      .step = own.step_of[first_batch],
      .message =
          fmt::format("shares {} of its first {} samples with rank {}", shared, total, first),
      .likely =
          "shuffle with the same seed on all ranks, and only then give each its own part, as "
          "a DistributedSampler does",
      .source = own.source};
}

Findings DataChecks::findings(const std::function<bool(int, int)>& is_data_parallel) const {
  Findings all = findings_;
  for (const auto& [ranks, batches] : batches_) {
    const auto [first, second] = ranks;
    if (!is_data_parallel(first, second)) continue;
    if (batches.vary || batches.same < batches.compared) all.judge(Check::data);
    std::optional<Finding> finding = same_batches(first, second);
    if (!finding) finding = overlap(first, second);
    if (!finding) continue;
    finding->check = Check::data;
    finding->kind = "duplicated";
    finding->rank = second;
    all.note(*std::move(finding));
  }
  return all;
}

}  // namespace rankcheck::watch
