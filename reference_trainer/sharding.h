// An optimizer whose weights and state are split over the ranks, as in ZeRO and FSDP.
//
// Each rank still runs the whole model on its own samples. But it is the master of only one block
// of each parameter's rows, and keeps optimizer state for that block alone. An all-reduce is a
// reduce-scatter and then an all-gather, and the update moves in between the two:
//
//     backward -> reduce-scatter the gradients -> update one block -> all-gather the weights
//
// No rank then sees a whole gradient. Whatever depends on all of it, its norm or whether it has
// overflowed, takes a collective of its own.
//
// Under hybrid sharding, the blocks are dealt within a smaller group, and the groups are replicas
// of each other. With groups of 2 among 4 ranks:
//
//                  block 0   block 1
//     replica 0    rank 0    rank 1      <- `shards()`: reduce-scatter, all-gather, the norm
//     replica 1    rank 2    rank 3
//                  ^ `replicas()`: an all-reduce of the block's gradient
#pragma once

#include <vector>

#include "reference_trainer/precision.h"

namespace reference {

/// All of its functions are collective, but `own_part` and `make_algorithm`.
class ShardedWeights : public Weights {
 public:
  ShardedWeights(rankcheck::Model& model, rankcheck::Session& session, const World& world);

  [[nodiscard]] std::unique_ptr<torch::optim::Optimizer> make_algorithm(
      rankcheck::Session& session) const override;

  /// Each master gets its block of the ranks' mean gradient. As in reducer.h, a flag travels with
  /// each parameter, so that one which no rank used keeps an undefined gradient.
  void pass_gradients_to_masters() override;
  void refresh_model() override;

  [[nodiscard]] at::Tensor whole(const std::string& name, const at::Tensor& part) const override;
  [[nodiscard]] at::Tensor own_part(const std::string& name,
                                    const at::Tensor& whole) const override;
  [[nodiscard]] at::Tensor sum_over_shards(const at::Tensor& value) const override;
  [[nodiscard]] bool on_any_shard(bool condition) const override;

 protected:
  /// From a row for each of the `shards()` to this rank's row, averaged over all ranks.
  [[nodiscard]] virtual at::Tensor average(const at::Tensor& rows) const;

  /// The rows of `whole` in each block. The last blocks may have fewer, or none.
  [[nodiscard]] std::int64_t block_rows(const at::Tensor& whole) const;

  [[nodiscard]] const World& shards() const { return shards_; }
  [[nodiscard]] const World& replicas() const { return replicas_; }

 private:
  std::vector<int> holders_;  ///< The members of `shards_`.
  World shards_;
  World replicas_;
};

}  // namespace reference
