#include "harness/rank/workload/transformer.h"

#include "harness/job/inputs.h"
#include "harness/rank/workload/layers.h"

namespace rankcheck {
namespace {

static_assert(kAttentionHeads == kTransformerHeads);

/// All heads share the weights of "head_norm", which normalizes the output of each.
at::Tensor attend(const at::Tensor& x, const NamedTensors& weights, const std::string& block) {
  const auto heads = [&](const char* layer) {
    return linear(x, weights, block + layer).unflatten(-1, {kAttentionHeads, -1}).transpose(1, 2);
  };
  const at::Tensor mixed =
      causal_attention(heads("query"), heads("key"), heads("value")).transpose(1, 2);
  return linear(layer_norm(mixed, weights, block + "head_norm").flatten(2), weights,
                block + "projection");
}

/// A token's id picks its expert, so that rounding cannot change a route. The router only scales
/// that expert's output.
at::Tensor mix_experts(const at::Tensor& x, const at::Tensor& tokens, const NamedTensors& weights,
                       const std::string& block) {
  const at::Tensor gates = at::softmax(at::linear(x, weights[block + "router.weight"]), -1);
  const at::Tensor routes = tokens.remainder(gates.size(-1)).unsqueeze(-1);
  at::Tensor output = at::zeros_like(x);
  for (std::int64_t expert = 0; expert < gates.size(-1); ++expert) {
    const auto layer = [&](const at::Tensor& input, const char* name) {
      const std::string stack = block + "experts." + name;
      return at::linear(input, weights[stack + ".weight"][expert],
                        weights[stack + ".bias"][expert]);
    };
    output = output + (routes.eq(expert) * layer(at::gelu(layer(x, "up")), "down"));
  }
  return output * gates.gather(-1, routes);
}

}  // namespace

at::Tensor transformer(const ModelSpec& model, const at::Tensor& tokens,
                       const NamedTensors& weights) {
  const at::Tensor& embedding = weights["embedding.weight"];
  at::Tensor x = at::embedding(embedding, tokens) + weights["position.weight"];
  for (int index = 0; index < model.blocks; ++index) {
    const std::string block = "blocks." + std::to_string(index) + ".";
    x = x + attend(layer_norm(x, weights, block + "attention_norm"), weights, block);
    const at::Tensor y = layer_norm(x, weights, block + "feed_forward_norm");
    x = x + (model.experts > 0
                 ? mix_experts(y, tokens, weights, block)
                 : linear(at::gelu(linear(y, weights, block + "up")), weights, block + "down"));
  }
  return at::linear(layer_norm(x, weights, "norm"), embedding, weights["decoder.bias"]);
}

}  // namespace rankcheck
