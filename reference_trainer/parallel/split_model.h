// Puts a split model together from its parts, and gives the training loop the little that it needs.
#pragma once

#include <memory>

#include "reference_trainer/parallel/pipeline.h"
#include "reference_trainer/parts.h"
#include "reference_trainer/snapshot.h"

namespace reference {

/// Its functions are collective. The arguments of its constructor have to outlive it.
class SplitModel {
 public:
  SplitModel(rankcheck::Session& session, const Parts& parts, const Mesh& mesh,
             const Weights& weights, LossScaler& scaler);

  /// The forward and backward passes of one step. Returns this replica's weighted loss.
  at::Tensor run(const Window& window);

  /// From a snapshot of this stage's parameters to one of the whole model's.
  [[nodiscard]] Snapshot with_all_stages(const Snapshot& own) const;

 private:
  rankcheck::Session& session_;
  const Mesh& mesh_;
  Stage stage_;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace reference
