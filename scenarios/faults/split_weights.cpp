// The faults of the model-parallel family that lie in reducing, clipping and saving split weights.
#include <ATen/ATen.h>

#include <string>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

/// Sums the gradients of replicated weights only under sequence parallelism, as if nothing else
/// could make them partial.
class SumsOnlyUnderSequenceParallelism : public SplitWeights {
 public:
  using SplitWeights::SplitWeights;

 protected:
  [[nodiscard]] bool is_partial(const std::string& name) const override {
    return splits_sequences() && SplitWeights::is_partial(name);
  }
};

/// The norms between the split regions are plain layers, which nothing has marked.
class LeavesNormsUnmarked : public SplitWeights {
 public:
  using SplitWeights::SplitWeights;

 protected:
  [[nodiscard]] bool is_partial(const std::string& name) const override {
    const bool is_plain =
        name.find("norm.") != std::string::npos && !placement(name).is_in_split_region;
    return !is_plain && SplitWeights::is_partial(name);
  }
};

/// And so is the router.
class LeavesRouterUnmarked : public SplitWeights {
 public:
  using SplitWeights::SplitWeights;

 protected:
  [[nodiscard]] bool is_partial(const std::string& name) const override {
    return !name.ends_with("router.weight") && SplitWeights::is_partial(name);
  }
};

/// Averages each gradient over the group in which it was summed.
class AveragesExpertsOverTheirReplicas : public SplitWeights {
 public:
  using SplitWeights::SplitWeights;

 protected:
  [[nodiscard]] int divisor(const std::string& name) const override {
    return (placement(name).is_expert ? mesh().expert_replicas : mesh().data).size();
  }
};

/// Each stage takes the norm of the parameters that it has.
class ClipsEachStage : public SplitWeights {
 public:
  using SplitWeights::SplitWeights;

  [[nodiscard]] bool counts_in_norm(const std::string& name) const override {
    return placement(name).tensor_dim || mesh().tensor.is_first();
  }
  [[nodiscard]] at::Tensor sum_over_shards(const at::Tensor& value) const override {
    return mesh().tensor.all_reduce(value);
  }
};

/// Its gradients are one flat tensor, which has no mark that says "split". So it is a duplicate on
/// all but the first rank.
class TakesAllForReplicated : public SplitWeights {
 public:
  using SplitWeights::SplitWeights;

  [[nodiscard]] bool counts_in_norm(const std::string& name) const override {
    return mesh().tensor.is_first() && SplitWeights::counts_in_norm(name);
  }
};

/// One list of gradients, with the duplicates left out, serves both for the norm and for clipping.
class ClipsWhatItCounts : public Optimizer {
 public:
  using Optimizer::Optimizer;

 protected:
  void clip() override {
    if (!job().clip_norm) return;
    const at::Tensor factor = clipping_factor();
    for (const auto& master : weights().masters()) {
      if (weights().counts_in_norm(master.key())) master->grad().mul_(factor);
    }
  }
};

/// Takes each shard of the first feed-forward layer for [a slice of W; a slice of V], and saves it
/// as a part of [W; V]. But these shards are plain runs of rows.
class InterleavesFusedShards : public SplitWeights {
 public:
  using SplitWeights::SplitWeights;

  [[nodiscard]] at::Tensor whole(const std::string& name, const at::Tensor& part) const override {
    return regroup(name, SplitWeights::whole(name, part), mesh().tensor.size(), 2);
  }
  [[nodiscard]] at::Tensor own_part(const std::string& name,
                                    const at::Tensor& whole) const override {
    return SplitWeights::own_part(name, regroup(name, whole, 2, mesh().tensor.size()));
  }

 private:
  static at::Tensor regroup(const std::string& name, const at::Tensor& rows, int outer, int inner) {
    if (!name.ends_with(".up.weight")) return rows;
    return rows.unflatten(0, {outer, inner, -1}).transpose(0, 1).flatten(0, 2);
  }
};

/// Its export was written for data parallelism, where what one replica has is the whole model.
class ExportsItsOwnSlices : public SplitWeights {
 public:
  using SplitWeights::SplitWeights;

  [[nodiscard]] at::Tensor whole(const std::string& name, const at::Tensor& part) const override {
    return placement(name).is_expert ? mesh().expert.all_gather(part, 0) : part;
  }
};

template <typename Part>
Faults::mapped_type with_weights() {
  return replacing(&Parts::split_weights, make<Part>);
}

}  // namespace

Faults split_weight_faults() {
  return {
      {"head-norm-not-summed", with_weights<SumsOnlyUnderSequenceParallelism>()},
      {"norms-not-summed", with_weights<LeavesNormsUnmarked>()},
      {"router-not-summed", with_weights<LeavesRouterUnmarked>()},
      {"averaged-over-own-replicas", with_weights<AveragesExpertsOverTheirReplicas>()},
      {"norm-of-own-stage", with_weights<ClipsEachStage>()},
      {"norm-of-first-rank", with_weights<TakesAllForReplicated>()},
      {"duplicates-not-clipped", replacing(&Parts::optimizer, make<ClipsWhatItCounts>)},
      {"shards-interleaved", with_weights<InterleavesFusedShards>()},
      {"slices-left-out", with_weights<ExportsItsOwnSlices>()},
  };
}

}  // namespace reference::faults
