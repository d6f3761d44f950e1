// From a gradient to new weights: clipping, the learning rate and the update itself.
#pragma once

#include <rankcheck/job.h>
#include <rankcheck/workload.h>
#include <torch/optim/optimizer.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "reference_trainer/precision.h"

namespace reference {

/// The learning rate of update number `update`, counted from 0.
double scheduled_rate(const rankcheck::Job& job, int update);

/// SGD or AdamW, with the job's clipping and schedule. Replicas hold the same gradients by now,
/// so each takes the same step by itself. Only over sharded or split weights does anything here
/// communicate.
class Optimizer {
 public:
  struct State {
    /// The schedule's position. A step that is skipped for overflow does not count.
    int updates = 0;
    /// Momentum and the like, by the parameter's name. They are whole, so that any number of ranks
    /// can load them.
    std::map<std::string, rankcheck::NamedTensors> moments;
  };

  /// `algorithm` optimizes the masters of `weights`.
  Optimizer(rankcheck::Job job, const Weights& weights,
            std::unique_ptr<torch::optim::Optimizer> algorithm);
  virtual ~Optimizer() = default;

  /// The gradients that exist. A parameter that the step did not use has none.
  [[nodiscard]] std::vector<at::Tensor> gradients() const;

  /// Clips the gradients, which must be unscaled, applies them and advances the schedule.
  virtual void update();

  /// Takes the place of `update` after an overflow. The schedule stays where it is.
  virtual void skip() {}

  /// Makes the gradients undefined rather than zero, so that the next step can tell which
  /// parameters it used.
  void clear_gradients();

  /// Refers to the live tensors: it is good until the next update.
  [[nodiscard]] virtual State state() const;
  virtual void load(const State& state);

 protected:
  /// Scales the gradients down to the job's limit for their norm, if it has one.
  virtual void clip();
  /// What it multiplies them by. Collective, if the weights are sharded or split.
  [[nodiscard]] at::Tensor clipping_factor() const;

  void advance_schedule(int updates);

  [[nodiscard]] const rankcheck::Job& job() const { return job_; }
  [[nodiscard]] const Weights& weights() const { return weights_; }

 private:
  rankcheck::Job job_;
  const Weights& weights_;
  std::unique_ptr<torch::optim::Optimizer> algorithm_;
  int updates_ = 0;
};

}  // namespace reference
