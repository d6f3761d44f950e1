// Which samples each step, rank and micro-batch gets.
//
// Every rank derives the same order from the seed and the epoch, so the ranks agree on it without
// talking, and a resumed run finds its place again from the step number alone. The order is cut
// into global batches, one per step, and each is dealt to the ranks like a deck of cards. Nothing
// is padded or dropped: an epoch's last step may be short, and may leave a rank empty-handed.
#pragma once

#include <rankcheck/job.h>

#include <cstdint>
#include <vector>

namespace reference {

/// Row numbers in a data set.
using Rows = std::vector<std::int64_t>;

/// 0, 1, ..., `count` - 1.
Rows first_rows(std::int64_t count);

/// Consecutive runs of `length` rows. The last may be shorter.
std::vector<Rows> cut(const Rows& rows, std::size_t length);

class Sampler {
 public:
  /// `rank` is the data-parallel one: ranks that split one model get the same samples.
  Sampler(rankcheck::Job job, int rank);
  virtual ~Sampler() = default;

  /// Rounded up: the samples that do not fill a step still get one.
  [[nodiscard]] virtual int steps_per_epoch() const { return job_.steps_per_epoch(); }

  /// One global batch per step of an epoch. The same on every rank.
  [[nodiscard]] std::vector<Rows> global_batches(int epoch) const;

  /// Those that are left once `steps_done` of the epoch's steps are done, as after a resume.
  [[nodiscard]] virtual std::vector<Rows> remaining_batches(int epoch, int steps_done) const;

  /// This process's share of `rows`, in batches that are never empty. There may be no batch.
  [[nodiscard]] virtual std::vector<Rows> local_batches(const Rows& rows) const;

  /// The same for the validation set.
  [[nodiscard]] virtual std::vector<Rows> validation_batches() const;

 protected:
  [[nodiscard]] virtual Rows order(int epoch) const;

  /// The permutation that Python's `DistributedSampler` draws for the same seed and epoch.
  [[nodiscard]] Rows shuffled_order(int epoch) const;

  [[nodiscard]] const rankcheck::Job& job() const { return job_; }
  [[nodiscard]] int rank() const { return rank_; }

 private:
  rankcheck::Job job_;
  int rank_;
};

}  // namespace reference
