// The parameters of a split model: which parts this rank keeps, and what becomes of their
// gradients.
//
// After backward, a gradient is only what this rank saw. It is summed over each axis along which
// the ranks hold the same elements and did different work:
//
//     tensor      if the weight is whole on each rank, but saw only some heads or some tokens
//     context     always
//     data        always, and then divided by the number of replicas. For an expert, the all-to-all
//                 has brought in other replicas' tokens already, so only its own replicas are left
//     pipeline    for the embedding, which is on the first stage and on the last
//
// The norm for clipping is that of the whole model. So each element counts once, on the first of
// the ranks that hold it, and one all-reduce gives all ranks the same number.
//
// A checkpoint holds whole tensors. So it says nothing of the layout, and any other can load it.
#pragma once

#include <map>
#include <string>

#include "reference_trainer/parallel/mesh.h"
#include "reference_trainer/parallel/placement.h"
#include "reference_trainer/precision.h"

namespace reference {

/// All of its functions are collective, but `own_part` and `make_algorithm`.
class SplitWeights : public Weights {
 public:
  SplitWeights(rankcheck::Model& model, const rankcheck::Job& job, const World& world,
               const Mesh& mesh);

  [[nodiscard]] std::unique_ptr<torch::optim::Optimizer> make_algorithm(
      rankcheck::Session& session) const override;

  void pass_gradients_to_masters() override;

  [[nodiscard]] at::Tensor whole(const std::string& name, const at::Tensor& part) const override;
  [[nodiscard]] at::Tensor own_part(const std::string& name,
                                    const at::Tensor& whole) const override;
  [[nodiscard]] at::Tensor sum_over_shards(const at::Tensor& value) const override;
  [[nodiscard]] bool on_any_shard(bool condition) const override;
  [[nodiscard]] bool counts_in_norm(const std::string& name) const override;

 protected:
  /// Whether the ranks of the tensor axis each have a part of this gradient's sum.
  [[nodiscard]] virtual bool is_partial(const std::string& name) const;

  /// What the sum over the replicas is divided by.
  [[nodiscard]] virtual int divisor(const std::string& name) const;

  [[nodiscard]] const Placement& placement(const std::string& name) const {
    return placements_.at(name);
  }
  [[nodiscard]] const Mesh& mesh() const { return mesh_; }
  [[nodiscard]] bool splits_sequences() const { return splits_sequences_; }

 private:
  /// The ranks along the data axis that hold the same elements as this one.
  [[nodiscard]] const Axis& replicas_of(const std::string& name) const;

  /// Sums the gradients of the chosen masters over `axis`, in one collective.
  void sum_gradients(const Axis& axis, const std::function<bool(const std::string&)>& is_chosen);

  World world_;
  const Mesh& mesh_;
  bool splits_sequences_;
  std::map<std::string, Placement> placements_;
  std::map<std::string, std::vector<std::int64_t>> whole_shapes_;
};

}  // namespace reference
