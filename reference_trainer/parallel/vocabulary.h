// The embedding, the output layer and the loss, with the vocabulary split over the tensor axis.
//
// Each rank has the embedding's rows for one range of tokens, and computes the logits of that range
// alone. The logits are the largest activation of a language model, so they are never gathered. The
// cross-entropy needs only three numbers for each token, and each is an all-reduce:
//
//     loss = log(sum(exp(logits))) - (1 - smoothing) * target's logit - smoothing * mean logit
#pragma once

#include "reference_trainer/parallel/tensor.h"

namespace reference {

class Vocabulary {
 public:
  explicit Vocabulary(const TensorParallel& tensor) : tensor_(tensor) {}
  virtual ~Vocabulary() = default;

  /// A token outside this rank's range gives zeros here, so the ranks' sum is the whole lookup.
  [[nodiscard]] at::Tensor embed(const at::Tensor& tokens, const at::Tensor& table) const;

  /// This rank's range of the logits. It is a column-parallel layer.
  [[nodiscard]] virtual at::Tensor logits(const at::Tensor& x, const Layer& layer) const;

  /// For each target, in fp32 and the same on every rank. Padding gives 0.
  [[nodiscard]] at::Tensor losses(const at::Tensor& own_logits, const at::Tensor& targets,
                                  double smoothing) const;

 protected:
  /// Over the whole vocabulary.
  [[nodiscard]] virtual at::Tensor mean_of(const at::Tensor& own_logits) const;

  [[nodiscard]] const TensorParallel& tensor() const { return tensor_; }
  [[nodiscard]] const Axis& axis() const { return tensor_.axis(); }

 private:
  const TensorParallel& tensor_;
};

}  // namespace reference
