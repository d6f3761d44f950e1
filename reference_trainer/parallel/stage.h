// This rank's part of the Transformer: its stage's blocks, with its slice of each layer, on its
// chunk of each sequence. This is where the kinds of parallelism meet, and it communicates only
// through them.
#pragma once

#include <rankcheck/workload.h>

#include <memory>
#include <string>

#include "reference_trainer/parallel/context.h"
#include "reference_trainer/parallel/experts.h"
#include "reference_trainer/parallel/recomputation.h"
#include "reference_trainer/parallel/vocabulary.h"

namespace reference {

/// An axis of one rank does nothing, so every layout has all of these.
struct Techniques {
  std::unique_ptr<TensorParallel> tensor;
  std::unique_ptr<Vocabulary> vocabulary;
  std::unique_ptr<ContextParallel> context;
  std::unique_ptr<Experts> experts;
  std::unique_ptr<Recomputation> recomputation;
};

/// In each function, `batch` is a whole micro-batch of this replica, on this rank's device.
class Stage {
 public:
  /// `weights` are this rank's parts of the parameters.
  Stage(rankcheck::Session& session, const Mesh& mesh, rankcheck::NamedTensors weights,
        Techniques techniques);

  /// Room for the activations that pass between two stages, or for their gradient.
  [[nodiscard]] at::Tensor empty_activations(const rankcheck::Samples& batch) const;

  /// The first stage takes no `input`. The last returns this rank's share of the batch's mean loss,
  /// and the others their activations.
  [[nodiscard]] at::Tensor forward(const rankcheck::Samples& batch, const at::Tensor& input) const;

 private:
  [[nodiscard]] at::Tensor embed(const at::Tensor& tokens) const;
  [[nodiscard]] at::Tensor run_block(const std::string& block, const at::Tensor& input,
                                     const at::Tensor& tokens) const;
  [[nodiscard]] at::Tensor attend(const std::string& block, const at::Tensor& x) const;
  [[nodiscard]] at::Tensor feed_forward(const std::string& block, const at::Tensor& x,
                                        const at::Tensor& tokens) const;
  [[nodiscard]] at::Tensor loss(const rankcheck::Samples& batch, const at::Tensor& x) const;

  [[nodiscard]] Layer layer(const std::string& name) const;
  [[nodiscard]] at::Tensor normalize(const std::string& name, const at::Tensor& x) const;
  [[nodiscard]] at::Tensor column_parallel(const std::string& name, const at::Tensor& inside) const;

  rankcheck::Session& session_;
  const rankcheck::Job& job_;
  const Mesh& mesh_;
  rankcheck::NamedTensors weights_;
  Techniques by_;
};

}  // namespace reference
