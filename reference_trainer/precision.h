// The two ways to compute in 16 bits while the optimizer keeps 32.
//
// An update is often smaller than the gap between two neighbouring 16-bit numbers, so weights
// that were only ever 16 bits wide would stop learning. Under autocast the weights stay in fp32,
// and each operator that gains from it casts its inputs. With half weights the model itself is
// cast, and the optimizer updates fp32 masters from which the model is refreshed.
#pragma once

#include <rankcheck/trainer.h>

#include <memory>
#include <string>

#include "reference_trainer/world.h"

namespace reference {

/// While it lives, this thread autocasts on `device_type` if and only if `precision` says so.
class Autocast {
 public:
  Autocast(at::DeviceType device_type, rankcheck::Precision precision);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  at::DeviceType device_type_;
  bool was_enabled_;
  at::ScalarType previous_dtype_;
};

/// The model's parameters and their fp32 masters. If the model stays in fp32, each parameter is
/// its own master. sharding.h has masters that are split over the ranks, and
/// parallel/split_weights.h parameters that are.
class Weights {
 public:
  /// Collective. Moves `model` to this rank's device, gives it the main rank's weights, and casts
  /// it if the job has half weights.
  Weights(rankcheck::Model& model, const rankcheck::Job& job, const World& world);
  virtual ~Weights() = default;

  /// What the forward pass uses.
  [[nodiscard]] const rankcheck::NamedTensors& parameters() const { return parameters_; }
  /// What the optimizer updates.
  [[nodiscard]] const rankcheck::NamedTensors& masters() const { return masters_; }
  [[nodiscard]] virtual std::unique_ptr<torch::optim::Optimizer> make_algorithm(
      rankcheck::Session& session) const;

  /// After a step's last backward pass: moves the gradients to the masters, in fp32.
  virtual void pass_gradients_to_masters();

  /// After the masters have changed: rounds them into the model.
  virtual void refresh_model();

  /// From now on, the layer gets no gradient.
  void freeze(const std::string& layer);

  /// What a checkpoint holds: the masters, whole, and the model's buffers.
  [[nodiscard]] rankcheck::NamedTensors state() const;
  void load(const rankcheck::NamedTensors& state);

  // With all of the masters on every rank, these have nothing to do.

  /// From a tensor in the shape of the master `name` to one in the shape of its parameter.
  [[nodiscard]] virtual at::Tensor whole(const std::string& /*name*/,
                                         const at::Tensor& part) const {
    return part;
  }
  /// And back.
  [[nodiscard]] virtual at::Tensor own_part(const std::string& /*name*/,
                                            const at::Tensor& whole) const {
    return whole;
  }
  /// The sum of a figure that each rank has computed from its masters, over one whole model.
  [[nodiscard]] virtual at::Tensor sum_over_shards(const at::Tensor& value) const { return value; }
  /// Likewise, whether a condition holds for any part of the model.
  [[nodiscard]] virtual bool on_any_shard(bool condition) const { return condition; }
  /// False if another rank of that sum has the same elements, and counts them.
  [[nodiscard]] virtual bool counts_in_norm(const std::string& /*name*/) const { return true; }

 protected:
  void replace_master(const std::string& name, const at::Tensor& values);
  /// From now on the masters are copies of `parts`, and each parameter is of its master's shape.
  void keep_only(const rankcheck::NamedTensors& parts);

 private:
  rankcheck::NamedTensors parameters_;
  rankcheck::NamedTensors buffers_;
  rankcheck::NamedTensors masters_;
};

}  // namespace reference
