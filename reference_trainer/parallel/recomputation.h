// Activation recomputation: keep only a block's input, and run the block again in backward
// ("Training Deep Nets with Sublinear Memory Cost", arXiv 1604.06174).
//
// The second run has to repeat the first: the same input, the same autocast, and the same
// collectives, which all ranks then issue inside their backward pass. A block with dropout would
// also need the same random state.
//
// Without sequence parallelism, the tensor-parallel ranks all have the same input. Then each keeps
// just a chunk of it, and they gather it again.
#pragma once

#include <rankcheck/job.h>

#include "reference_trainer/parallel/mappings.h"

namespace reference {

class Recomputation {
 public:
  Recomputation(const rankcheck::Job& job, const Mesh& mesh);
  virtual ~Recomputation() = default;

  /// `block(x)`. Its weights get their gradients when backward comes to it.
  [[nodiscard]] at::Tensor run(const Map& block, const at::Tensor& x) const;

 protected:
  /// The ranks that have the same input as this one. Null if there are none.
  [[nodiscard]] virtual const Axis* sharers() const;

  [[nodiscard]] const Mesh& mesh() const { return mesh_; }

 private:
  rankcheck::Precision precision_;
  bool splits_sequences_;
  const Mesh& mesh_;
};

}  // namespace reference
