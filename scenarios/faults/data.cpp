// The faults of the data family.
#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

using rankcheck::Job;

Rows rows_of(const at::Tensor& permutation) {
  const auto* first = permutation.const_data_ptr<std::int64_t>();
  return {first, first + permutation.numel()};
}

/// Shuffles as it did on one device, with the process's global generator, and then takes this
/// rank's share of the result.
class ShufflesPrivately : public Sampler {
 public:
  using Sampler::Sampler;

 protected:
  [[nodiscard]] Rows order(int /*epoch*/) const override {
    return rows_of(at::randperm(job().training_samples(), at::kLong));
  }
};

/// Shards the user's sampler, and takes `set_epoch` for a message to itself alone.
class KeepsTheEpoch : public Sampler {
 public:
  using Sampler::Sampler;

 protected:
  [[nodiscard]] Rows order(int epoch) const override {
    return Sampler::order(job().data.custom_sampler ? users_epoch_ : epoch);
  }

 private:
  int users_epoch_ = 0;
};

/// Makes a generator for the ranks to share, and never seeds it. Each new one starts from
/// LibTorch's default seed, so the ranks agree, and so do all runs.
class NeverSeedsItsGenerator : public Sampler {
 public:
  using Sampler::Sampler;

 protected:
  [[nodiscard]] Rows order(int /*epoch*/) const override {
    return rows_of(at::randperm(job().training_samples(), generator_, at::kLong));
  }

 private:
  at::Generator generator_ = at::make_generator<at::CPUGeneratorImpl>();
};

/// Slices by position, and a slice that starts past the end is moved back to the last sample.
class ClampsItsSlice : public Sampler {
 public:
  using Sampler::Sampler;

  [[nodiscard]] std::vector<Rows> local_batches(const Rows& rows) const override {
    const std::vector<Rows> own = Sampler::local_batches(rows);
    return own.empty() ? std::vector<Rows>{{rows.back()}} : own;
  }
};

/// The wrapper that shards a loader builds its own list of rows, and never asks the loader for one.
class ShardsTheStoredOrder : public Sampler {
 public:
  using Sampler::Sampler;

 protected:
  [[nodiscard]] Rows order(int epoch) const override {
    return job().processes() > 1 ? first_rows(job().training_samples()) : Sampler::order(epoch);
  }
};

/// Seeds one generator with the job's seed, on every rank.
class SeedsAllRanksAlike : public Augmenter {
 public:
  SeedsAllRanksAlike(const Job& job, int rank)
      : Augmenter(job, rank), generator_(at::make_generator<at::CPUGeneratorImpl>(job.seed)) {}

 protected:
  [[nodiscard]] at::Generator generator(int /*step*/) override { return generator_; }

 private:
  at::Generator generator_;
};

}  // namespace

Faults data_faults() {
  return {
      {"unshared-order", replacing(&Parts::sampler, make<ShufflesPrivately>)},
      {"epoch-not-forwarded", replacing(&Parts::sampler, make<KeepsTheEpoch>)},
      {"default-shuffle-seed", replacing(&Parts::sampler, make<NeverSeedsItsGenerator>)},
      {"last-sample-copied", replacing(&Parts::sampler, make<ClampsItsSlice>)},
      {"wrapper-does-not-shuffle", replacing(&Parts::sampler, make<ShardsTheStoredOrder>)},
      {"one-seed-for-all", replacing(&Parts::augmenter, make<SeedsAllRanksAlike>)},
  };
}

}  // namespace reference::faults
