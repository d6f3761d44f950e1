// Context parallelism: each rank has a chunk of each sequence, through the whole model.
//
// Only attention mixes tokens, and its heads are independent. So around it, an all-to-all trades
// "all heads of my tokens" for "my heads of all tokens", and another trades them back ("DeepSpeed
// Ulysses", arXiv 2309.14509).
//
// The weights are replicated. Each rank's gradient is that of its own tokens' share of the loss,
// and split_weights.h sums those.
#pragma once

#include "reference_trainer/parallel/mappings.h"

namespace reference {

class ContextParallel {
 public:
  explicit ContextParallel(const Axis& axis) : axis_(axis) {}
  virtual ~ContextParallel() = default;

  [[nodiscard]] const Axis& axis() const { return axis_; }

  /// This rank's chunk of a tensor with an entry for each token.
  [[nodiscard]] at::Tensor own_tokens(const at::Tensor& all) const;

  /// The rows of a table by position that belong to this rank's tokens. They keep their places in
  /// the whole sequence.
  [[nodiscard]] virtual at::Tensor own_positions(const at::Tensor& table) const;

  /// Causal attention over whole sequences. All four are [batch, own tokens, heads, width].
  [[nodiscard]] at::Tensor attend(const at::Tensor& query, const at::Tensor& key,
                                  const at::Tensor& value) const;

  /// This rank's share of the batch's mean loss. The chunks have unequal numbers of targets, and
  /// some have none, so each divides by the count of the whole batch.
  [[nodiscard]] virtual at::Tensor share_of_mean(const at::Tensor& own_losses,
                                                 const rankcheck::Samples& batch) const;

 protected:
  /// From [batch, all tokens, own heads, width] back to [batch, own tokens, all heads, width].
  [[nodiscard]] virtual at::Tensor to_own_tokens(const at::Tensor& x) const;

 private:
  /// Sends chunk `i` along `split_dim` to rank `i`, and joins what arrives along `join_dim`.
  [[nodiscard]] at::Tensor trade(const at::Tensor& x, std::int64_t split_dim,
                                 std::int64_t join_dim) const;

  const Axis& axis_;
};

}  // namespace reference
