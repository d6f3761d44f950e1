#include "reference_trainer/parallel/experts.h"

#include <ATen/ATen.h>

namespace reference {
namespace {

Counts on_host(const at::Tensor& counts) {
  const at::Tensor row = counts.flatten().cpu();
  const auto* first = row.const_data_ptr<std::int64_t>();
  return {first, first + row.numel()};
}

}  // namespace

at::Tensor Experts::mix(const at::Tensor& x, const at::Tensor& tokens,
                        const ExpertLayers& layers) const {
  const at::Tensor routes = tokens.remainder(layers.router.size(0));
  const at::Tensor gates =
      at::linear(x, layers.router).softmax(-1).gather(-1, routes.unsqueeze(-1));

  const at::Tensor inside = enter(x);
  const at::Tensor all_routes = tensor_.all_tokens(routes);
  const at::Tensor partial = dispatch_and_combine(inside.flatten(0, 1), all_routes, layers);
  return gates * tensor_.leave(partial.view_as(inside));
}

at::Tensor Experts::share_of(const at::Tensor& bias) const { return bias / tensor_.axis().size(); }

at::Tensor Experts::dispatch_and_combine(const at::Tensor& rows, const at::Tensor& routes,
                                         const ExpertLayers& layers) const {
  // Each rank has a run of consecutive experts, so rows that are sorted by expert are sorted by
  // rank.
  const at::Tensor order = routes.argsort(/*stable=*/true, 0, /*descending=*/false);
  const at::Tensor outgoing =
      at::one_hot(routes, layers.router.size(0)).sum(0).view({axis_.size(), -1});
  const at::Tensor incoming = axis_.all_to_all(outgoing);
  const Counts to_experts = on_host(outgoing.sum(1));
  const Counts from_homes = on_host(incoming.sum(1));

  const at::Tensor arrived = all_to_all(axis_, rows.index_select(0, order), to_experts, from_homes);
  const at::Tensor returned =
      all_to_all(axis_, run_own(arrived, incoming, layers), from_homes, to_experts);
  return returned.index_select(0, order.argsort());
}

at::Tensor Experts::run_own(const at::Tensor& rows, const at::Tensor& counts,
                            const ExpertLayers& layers) const {
  // An expert with no rows runs too. Its gradient is then zeros, as its replicas expect.
  std::vector<at::Tensor> outputs;
  for (const at::Tensor& part : rows.split_with_sizes(on_host(counts))) {
    const std::int64_t expert = std::ssize(outputs) % counts.size(1);
    const at::Tensor hidden =
        at::gelu(at::linear(part, layers.up.weight[expert], layers.up.bias[expert]));
    outputs.push_back(
        at::linear(hidden, layers.down.weight[expert], share_of(layers.down.bias[expert])));
  }
  return at::cat(outputs);
}

}  // namespace reference
