#include "reference_trainer/loader.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <utility>

namespace reference {

using rankcheck::Samples;

SampledLoader::SampledLoader(Samples data, const Sampler& sampler)
    : data_(std::move(data)), sampler_(sampler) {}

void SampledLoader::start(int epoch, int steps_done) {
  global_batches_ = sampler_.remaining_batches(epoch, steps_done);
  taken_ = 0;
}

Window SampledLoader::next() {
  const Rows& rows = global_batches_.at(taken_++);
  Window window{.micro_batches = {},
                .samples = std::ssize(rows),
                .targets = data_.select(rows).target_count(),
                .ends_epoch = taken_ == global_batches_.size()};
  for (const Rows& own : sampler_.local_batches(rows))
    window.micro_batches.push_back(data_.select(own));
  return window;
}

StreamLoader::StreamLoader(const rankcheck::Job& job, World world, Samples stream)
    : world_(std::move(world)),
      stream_(std::move(stream)),
      batch_size_(job.data.batch_size * job.ranks / job.processes()),
      window_size_(batch_size_ * job.accumulation) {}

void StreamLoader::start(int /*epoch*/, int steps_done) { position_ = steps_done * window_size_; }

Window StreamLoader::next() {
  Rows rows;
  while (std::ssize(rows) < window_size_ && !has_run_dry()) rows.push_back(position_++);
  Window window;
  for (const Rows& own : cut(rows, batch_size_))
    window.micro_batches.push_back(stream_.select(own));

  const Rows counts = {std::ssize(rows), stream_.select(rows).target_count(),
                       has_run_dry() ? 0 : 1};
  const at::Tensor totals = world_.all_reduce(at::tensor(counts).to(world_.device())).cpu();
  window.samples = totals[0].item<std::int64_t>();
  window.targets = totals[1].item<std::int64_t>();
  window.ends_epoch = !totals[2].item<bool>();
  return window;
}

Augmenter::Augmenter(rankcheck::Job job, int rank) : job_(std::move(job)), rank_(rank) {}

void Augmenter::apply(Window& window, int step) {
  constexpr double kDeviation = 0.1;
  if (!job_.data.augment) return;
  const at::Generator source = generator(step);
  for (Samples& batch : window.micro_batches) {
    batch.inputs = batch.inputs + (kDeviation * at::randn(batch.inputs.sizes(), source));
  }
}

void Augmenter::seed_dropout(at::Device device, int step) {
  if (!job_.model.dropout) return;
  at::Generator source = at::globalContext().defaultGenerator(device);
  source.set_current_seed(~seed_of(step));  // Not the numbers that made the noise.
}

at::Generator Augmenter::generator(int step) {
  return at::make_generator<at::CPUGeneratorImpl>(seed_of(step));
}

std::uint64_t Augmenter::seed_of(int step) const {
  const std::uint64_t place = (static_cast<std::uint64_t>(step) * job_.processes()) + rank_;
  const std::uint64_t places = static_cast<std::uint64_t>(job_.total_steps()) * job_.processes();
  return (job_.seed * places) + place;
}

}  // namespace reference
