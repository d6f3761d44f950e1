// Metrics of a data set that is spread over the ranks.
//
// The mean of the ranks' metrics is not the metric of the whole: shards differ in size, and some
// metrics are not means at all. So ranks pool what a metric is computed from, and compute last.
#pragma once

#include <rankcheck/workload.h>

#include <utility>

#include "reference_trainer/world.h"

namespace reference {

/// Keeps its state on a device, where the model's outputs are and where a collective can read it.
class Metric {
 public:
  explicit Metric(at::Tensor empty_state) : state_(std::move(empty_state)) {}
  virtual ~Metric() = default;

  /// Takes in the model's output for a batch.
  virtual void add(const rankcheck::Samples& batch, const rankcheck::ModelOutput& output) = 0;

  /// Collective. The state of all ranks together. This rank's own stays as it is, so that more can
  /// be added to it afterwards.
  [[nodiscard]] virtual at::Tensor pooled(const World& world) const = 0;

  /// A scalar, on any device.
  [[nodiscard]] virtual at::Tensor value_of(const at::Tensor& state) const = 0;

  /// Over this rank's samples alone.
  [[nodiscard]] at::Tensor value() const { return value_of(state_); }

  [[nodiscard]] const at::Tensor& state() const { return state_; }
  void set_state(at::Tensor state) { state_ = std::move(state); }

 private:
  at::Tensor state_;
};

/// A mean, whose state is a sum and a count.
class Mean : public Metric {
 public:
  explicit Mean(at::Device device);

  [[nodiscard]] at::Tensor pooled(const World& world) const override;
  [[nodiscard]] at::Tensor value_of(const at::Tensor& state) const override;

 protected:
  /// Takes in `count` values, by their mean.
  void add_values(const at::Tensor& mean, std::int64_t count);
};

/// The mean loss per target.
class MeanLoss : public Mean {
 public:
  using Mean::Mean;
  void add(const rankcheck::Samples& batch, const rankcheck::ModelOutput& output) override;
};

/// The mean of a binary classifier's scores.
class MeanScore : public Mean {
 public:
  using Mean::Mean;
  void add(const rankcheck::Samples& batch, const rankcheck::ModelOutput& output) override;
};

/// The area under a binary classifier's ROC curve. It compares samples in pairs, and most pairs
/// straddle two ranks, so no summary will do: its state is a score and a label per sample.
class Auc : public Metric {
 public:
  explicit Auc(at::Device device);

  void add(const rankcheck::Samples& batch, const rankcheck::ModelOutput& output) override;
  [[nodiscard]] at::Tensor pooled(const World& world) const override;

  /// The chance that a positive sample outscores a negative one, a tie counting half. NaN if a
  /// class is absent. Computed on the host, and left there.
  [[nodiscard]] at::Tensor value_of(const at::Tensor& state) const override;
};

}  // namespace reference
