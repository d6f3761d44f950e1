#include "reference_trainer/sampler.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <numeric>
#include <utility>

namespace reference {
namespace {

/// The hand of one of several players: positions `player`, `player + players`, and so on.
Rows deal(const Rows& rows, std::size_t player, std::size_t players) {
  Rows hand;
  for (std::size_t i = player; i < rows.size(); i += players) hand.push_back(rows[i]);
  return hand;
}

}  // namespace

Rows first_rows(std::int64_t count) {
  Rows rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

std::vector<Rows> cut(const Rows& rows, std::size_t length) {
  std::vector<Rows> runs;
  for (const std::int64_t row : rows) {
    if (runs.empty() || runs.back().size() == length) runs.emplace_back();
    runs.back().push_back(row);
  }
  return runs;
}

Sampler::Sampler(rankcheck::Job job, int rank) : job_(std::move(job)), rank_(rank) {}

std::vector<Rows> Sampler::global_batches(int epoch) const {
  return cut(order(epoch), job_.samples_per_step());
}

std::vector<Rows> Sampler::remaining_batches(int epoch, int steps_done) const {
  const std::vector<Rows> batches = global_batches(epoch);
  return {batches.begin() + steps_done, batches.begin() + steps_per_epoch()};
}

std::vector<Rows> Sampler::local_batches(const Rows& rows) const {
  const std::size_t devices_per_process = job_.ranks / job_.processes();
  const std::size_t replicas = job_.processes() / job_.model_ranks();
  return cut(deal(rows, rank_, replicas), job_.data.batch_size * devices_per_process);
}

std::vector<Rows> Sampler::validation_batches() const {
  return local_batches(first_rows(job_.validated_samples()));
}

Rows Sampler::order(int epoch) const {
  return job_.data.shuffle ? shuffled_order(epoch) : first_rows(job_.training_samples());
}

Rows Sampler::shuffled_order(int epoch) const {
  // A generator of its own: the global one is in a different state on each rank.
  const auto generator = at::make_generator<at::CPUGeneratorImpl>(job_.seed + epoch);
  const at::Tensor permutation = at::randperm(job_.training_samples(), generator, at::kLong);
  const auto* first = permutation.const_data_ptr<std::int64_t>();
  return {first, first + permutation.numel()};
}

}  // namespace reference
