// Which ranks work together, for each kind of parallelism.
//
// The ranks form a grid. Tensor-parallel ranks talk the most, so they are neighbours. Then come
// context, data and pipeline. With 8 ranks, and a size of 2 for all but context:
//
//                   stage 0         stage 1
//     replica 0     ranks 0, 1      ranks 4, 5      <- each pair is a `tensor` axis
//     replica 1     ranks 2, 3      ranks 6, 7
//
// Rank 0's `data` axis is ranks 0 and 2, and its `pipeline` axis ranks 0 and 4.
#pragma once

#include <rankcheck/trainer.h>

#include <optional>
#include <vector>

#include "reference_trainer/world.h"

namespace reference {

/// This rank and its peers along one line of the grid. Every function that takes a tensor is
/// collective, but for `own_chunk`. None is differentiable: see mappings.h for that.
class Axis {
 public:
  /// `ranks` are the peers' numbers in `world`, and hold this rank's. An axis of one rank has no
  /// process group, and its collectives return what they are given.
  Axis(std::vector<int> ranks, rankcheck::Session& session, const World& world);

  [[nodiscard]] int size() const { return static_cast<int>(ranks_.size()); }
  [[nodiscard]] int rank() const { return group_ ? group_->rank() : 0; }
  [[nodiscard]] bool is_first() const { return rank() == 0; }
  [[nodiscard]] bool is_last() const { return rank() == size() - 1; }
  [[nodiscard]] const std::vector<int>& ranks() const { return ranks_; }
  /// Only if there are several ranks.
  [[nodiscard]] const World& group() const { return group_.value(); }

  /// This rank's of `size()` equal parts along `dim`.
  [[nodiscard]] at::Tensor own_chunk(const at::Tensor& tensor, std::int64_t dim) const;

  [[nodiscard]] at::Tensor all_reduce(const at::Tensor& tensor) const;
  /// The ranks' tensors, end to end along `dim`.
  [[nodiscard]] at::Tensor all_gather(const at::Tensor& tensor, std::int64_t dim) const;
  /// `own_chunk` of their sum.
  [[nodiscard]] at::Tensor reduce_scatter(const at::Tensor& tensor, std::int64_t dim) const;
  /// As `World::all_to_all`.
  [[nodiscard]] at::Tensor all_to_all(const at::Tensor& rows, const Counts& sent = {},
                                      const Counts& received = {}) const;

 private:
  std::vector<int> ranks_;
  std::optional<World> group_;
};

struct Mesh {
  Axis tensor;
  Axis context;
  Axis data;
  Axis pipeline;
  /// A part of the data axis. Each of its ranks has other experts.
  Axis expert;
  /// The ranks of the data axis that have the same experts as this one.
  Axis expert_replicas;
  /// The first stage and the last, which both hold the embedding. A stage between is alone here.
  Axis ends;
};

/// Collective. The session's job must have a parallel layout.
Mesh make_mesh(rankcheck::Session& session, const World& world);

}  // namespace reference
