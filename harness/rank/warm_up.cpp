#include "harness/rank/warm_up.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/function.h>
#include <torch/optim/adamw.h>

#include <set>

#include "harness/rank/workload/models.h"
#include "harness/rank/workload/samples.h"

namespace rankcheck {
namespace {

namespace autograd = torch::autograd;

/// Feeds each node zeros. A real backward pass would start autograd's engine, after which a forked
/// process cannot use it.
void run_nodes(autograd::Node* node, std::set<autograd::Node*>& done) {
  if (node == nullptr || !done.insert(node).second) return;
  autograd::variable_list gradients;
  for (std::uint32_t i = 0; i < node->num_inputs(); ++i) {
    gradients.push_back(node->input_metadata(i).zeros_like());
  }
  (*node)(std::move(gradients));
  for (const autograd::Edge& edge : node->next_edges()) run_nodes(edge.function.get(), done);
}

void take_step(const Job& job, const Inputs& inputs, at::ScalarType type) {
  NamedTensors weights;
  for (const auto& [name, weight] : inputs.weights) {
    weights.insert(name, to_tensor(weight).to(type).requires_grad_());
  }
  const Samples batch = samples_of(inputs, 0, job.data.batch_size);
  const at::Tensor logits = compute_logits(job.model, batch.inputs, weights, {});
  const at::Tensor loss =
      target_losses(job.model, logits, batch.targets).sum() / batch.target_count();

  const at::NoGradGuard no_second_derivatives;
  std::set<autograd::Node*> done;
  run_nodes(loss.grad_fn().get(), done);
  torch::optim::AdamW(weights.values()).step();
}

}  // namespace

void warm_up_kernels() {
  for (const Architecture architecture : {Architecture::mlp, Architecture::language}) {
    Job job;
    job.model.architecture = architecture;
    const Inputs inputs = generate_inputs(job);
    for (const at::ScalarType type : {at::kFloat, at::kHalf, at::kBFloat16}) {
      take_step(job, inputs, type);
    }
  }
}

}  // namespace rankcheck
