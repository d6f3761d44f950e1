// LibTorch's optimizers emit no event when they step, so the probe hands out its own subclasses.
#pragma once

#include <rankcheck/job.h>
#include <rankcheck/trainer.h>
#include <torch/optim/optimizer.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "harness/rank/probe/probe.h"

namespace rankcheck {

/// Makes a rank's optimizer and records its steps. It must outlive that optimizer.
class StepRecorder {
 public:
  explicit StepRecorder(Probe& probe) : probe_(probe) {}

  std::unique_ptr<torch::optim::Optimizer> make_optimizer(const OptimizerSpec& spec,
                                                          const NamedTensors& parameters);
  std::unique_ptr<torch::optim::Optimizer> make_optimizer(const OptimizerSpec& spec,
                                                          const std::vector<Shard>& shards);

  /// The scale goes with the next step. An overflow is a step of its own, a skipped one.
  void record_loss_scale(double scale, bool overflowed);

 private:
  template <class Base>
  friend class ObservedOptimizer;

  /// Without an `update`, the step is skipped.
  void record_step(const std::function<void()>& update);
  /// `tensor` is the parameter of this name, its gradient or a part of its state.
  Json capture(const std::string& name, const at::Tensor& tensor);
  Json capture_state(const std::string& name);

  Probe& probe_;
  const torch::optim::Optimizer* optimizer_ = nullptr;
  NamedTensors parameters_;
  std::map<std::string, Json> shard_places_;
  std::optional<double> loss_scale_;
};

}  // namespace rankcheck
