#include "reference_trainer/parallel/recomputation.h"

#include <ATen/ATen.h>

#include "reference_trainer/parallel/tensor.h"
#include "reference_trainer/precision.h"

namespace reference {

Recomputation::Recomputation(const rankcheck::Job& job, const Mesh& mesh)
    : precision_(job.precision), splits_sequences_(job.parallel->sequence), mesh_(mesh) {}

at::Tensor Recomputation::run(const Map& block, const at::Tensor& x) const {
  const Axis* const axis = sharers();
  const at::Tensor kept =
      axis != nullptr ? axis->own_chunk(x.detach(), kSequenceDim).clone() : x.detach();

  return with_backward(x, block, [=, precision = precision_](const at::Tensor& gradient) {
    const at::Tensor input = axis != nullptr ? axis->all_gather(kept, kSequenceDim) : kept;
    const at::Tensor leaf = input.detach().requires_grad_();
    at::Tensor output;
    {
      const at::AutoGradMode with_gradients(true);
      const Autocast autocast(leaf.device().type(), precision);
      output = block(leaf);
    }
    output.backward(gradient);
    return leaf.grad();
  });
}

const Axis* Recomputation::sharers() const { return splits_sequences_ ? nullptr : &mesh_.tensor; }

}  // namespace reference
