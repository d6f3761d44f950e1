// Pipeline parallelism: each rank has a run of blocks, and micro-batches flow through the stages.
//
// The schedule is "one forward, one backward" ("PipeDream-Flush", arXiv 2006.09503). A stage first
// runs one forward pass for each stage after it. From then on it alternates, so it never holds the
// activations of more micro-batches than there are stages. With 3 stages and 4 micro-batches:
//
//     stage 0    F0 F1 F2       B0 F3 B1    B2    B3
//     stage 1       F0 F1    B0 F2 B1 F3 B2    B3
//     stage 2          F0 B0 F1 B1 F2 B2 F3 B3
//
// While they alternate, two neighbours send to each other at the same moment: activations one way,
// a gradient the other. A send may wait for its receive, so each posts both as one batch.
#pragma once

#include <span>

#include "reference_trainer/loss_scaler.h"
#include "reference_trainer/parallel/stage.h"

namespace reference {

struct MicroBatch {
  rankcheck::Samples samples;  ///< On this rank's device.
  double weight = 1;           ///< Of its mean loss in the step's.
};

class Pipeline {
 public:
  /// Collective.
  Pipeline(const Mesh& mesh, const Stage& stage, LossScaler& scaler);
  virtual ~Pipeline() = default;

  /// Collective. Adds the micro-batches' gradients to those of the stage's weights. Returns the
  /// weighted sum of their losses, on every rank of the replica.
  virtual at::Tensor run(std::span<const MicroBatch> batches);

 protected:
  /// With the stage `peer`. Either tensor may be undefined. Returns `room`, once it is filled.
  virtual at::Tensor exchange(int peer, const at::Tensor& sent, const at::Tensor& room);

  /// The backward pass of a stage that is not the last. `gradient` carries the micro-batch's weight
  /// and the loss scale already.
  virtual void backward(const at::Tensor& output, const at::Tensor& gradient);

 private:
  /// Each does nothing at its end of the pipeline. `arriving` is the micro-batch for which a tensor
  /// is to be received, if one is.
  at::Tensor with_previous(const at::Tensor& sent, const MicroBatch* arriving);
  at::Tensor with_next(const at::Tensor& sent, const MicroBatch* arriving);
  [[nodiscard]] at::Tensor room_for(const MicroBatch* arriving) const;

  const Axis& stages_;
  const Axis& context_;
  const Stage& stage_;
  LossScaler& scaler_;
};

}  // namespace reference
