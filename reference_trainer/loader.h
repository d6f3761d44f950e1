// Hands the loop one step's samples at a time, from a data set or from a stream.
#pragma once

#include <ATen/core/Generator.h>
#include <rankcheck/job.h>
#include <rankcheck/workload.h>

#include <cstdint>
#include <vector>

#include "reference_trainer/sampler.h"
#include "reference_trainer/world.h"

namespace reference {

/// One step's data. All but its micro-batches is the same on every rank.
struct Window {
  std::vector<rankcheck::Samples> micro_batches;  ///< This process's. There may be none.
  std::int64_t samples = 0;                       ///< In the global batch.
  std::int64_t targets = 0;
  bool ends_epoch = false;
};

class Loader {
 public:
  virtual ~Loader() = default;

  /// Goes to the place in an epoch after so many of its steps.
  virtual void start(int epoch, int steps_done) = 0;

  /// May be collective. After a window that ends its epoch, call `start` first.
  virtual Window next() = 0;
};

/// Every rank holds the whole data set and knows the whole order, so it need not ask the others.
class SampledLoader : public Loader {
 public:
  SampledLoader(rankcheck::Samples data, const Sampler& sampler);

  void start(int epoch, int steps_done) override;
  Window next() override;

 private:
  rankcheck::Samples data_;
  const Sampler& sampler_;
  std::vector<Rows> global_batches_;
  std::size_t taken_ = 0;
};

/// Each rank reads a stream of its own, and knows nothing of the others' lengths. One that has run
/// dry goes on taking steps with no samples, for as long as any other has some: the others' steps
/// hold collectives, which it must join.
class StreamLoader : public Loader {
 public:
  StreamLoader(const rankcheck::Job& job, World world, rankcheck::Samples stream);

  void start(int epoch, int steps_done) override;
  Window next() override;

 protected:
  [[nodiscard]] bool has_run_dry() const { return position_ >= stream_.size(); }

 private:
  World world_;
  rankcheck::Samples stream_;
  std::int64_t batch_size_;
  std::int64_t window_size_;
  std::int64_t position_ = 0;
};

/// A step's randomness: noise on the inputs, and the model's dropout. Each step of each rank has a
/// seed of its own, so there is no random state to save, and none to forget.
class Augmenter {
 public:
  Augmenter(rankcheck::Job job, int rank);
  virtual ~Augmenter() = default;

  /// `step` counts from the job's first. Does nothing unless the job augments.
  void apply(Window& window, int step);

  /// Dropout draws from the default generator of its device.
  virtual void seed_dropout(at::Device device, int step);

 protected:
  [[nodiscard]] virtual at::Generator generator(int step);
  [[nodiscard]] std::uint64_t seed_of(int step) const;

 private:
  rankcheck::Job job_;
  int rank_;
};

}  // namespace reference
