// The three ways to spread a step over devices.
#pragma once

#include <rankcheck/workload.h>

#include <memory>
#include <vector>

#include "reference_trainer/reducer.h"
#include "reference_trainer/step.h"
#include "reference_trainer/world.h"

namespace reference {

/// One process on one device, and what the other strategies depart from.
class Strategy {
 public:
  /// `model` is on `world.device()` already.
  Strategy(const rankcheck::Model& model, const World& world);
  virtual ~Strategy() = default;

  /// Runs `step` on a host batch. Whatever happens in between, the output is what one device would
  /// have given for the whole batch, and is on the weights' device.
  virtual c10::IValue run(const Step& step, const rankcheck::Samples& batch);

  /// Announces this process's last backward pass of a step. Not called if it has no sample.
  virtual void before_last_backward(const at::Tensor& /*loss*/) {}

  /// Collective, once per step. Afterwards each gradient is the mean of the processes'.
  virtual void average_gradients() {}

 protected:
  [[nodiscard]] const rankcheck::NamedTensors& weights() const { return weights_; }
  [[nodiscard]] const std::vector<at::Device>& devices() const { return devices_; }

 private:
  rankcheck::NamedTensors weights_;
  std::vector<at::Device> devices_;
};

/// One process on several devices: scatter the batch, replicate the weights, run each replica and
/// gather the outputs. Autograd differentiates the copies like any other operator, so backward
/// sums the replicas' gradients into the one real set of weights, and nothing is left to reduce.
class DataParallel : public Strategy {
 public:
  using Strategy::Strategy;

  c10::IValue run(const Step& step, const rankcheck::Samples& batch) override;

 protected:
  /// The weights for one replica, on its device.
  [[nodiscard]] virtual rankcheck::NamedTensors replicate(std::size_t replica) const;

  /// One output from the replicas'. Replica `i` had `shares[i]` of the batch's targets.
  [[nodiscard]] virtual c10::IValue gather(const std::vector<c10::IValue>& outputs,
                                           const std::vector<double>& shares) const;

  /// One tensor from the replicas'. Scalars are means over targets, and give their weighted mean.
  /// Anything else has a row per sample, and is concatenated.
  [[nodiscard]] virtual at::Tensor merge(const std::vector<at::Tensor>& values,
                                         const std::vector<double>& shares) const;

  /// A replica's `value`, on the weights' device.
  [[nodiscard]] virtual at::Tensor bring_home(const at::Tensor& value) const;
};

/// One process per device. Each runs as if it were alone, and a reducer averages their gradients.
class DistributedDataParallel : public Strategy {
 public:
  DistributedDataParallel(const rankcheck::Model& model, const World& world,
                          std::unique_ptr<Reducer> reducer);

  void before_last_backward(const at::Tensor& loss) override { reducer_->prepare(loss); }
  void average_gradients() override { reducer_->finish(); }

 private:
  std::unique_ptr<Reducer> reducer_;
};

}  // namespace reference
