// The activations are smooth: where rounding flips a ReLU, a gradient jumps by far more than
// rounding alone explains.
#include "harness/rank/workload/models.h"

#include <ATen/ATen.h>

#include <cmath>
#include <limits>

#include "harness/job/inputs.h"

namespace rankcheck {
namespace {

at::Tensor linear(const at::Tensor& x, const NamedTensors& weights, const std::string& layer) {
  return at::linear(x, weights[layer + ".weight"], weights[layer + ".bias"]);
}

at::Tensor widened(const at::Tensor& x) {
  return x.to(at::promote_types(x.scalar_type(), at::kFloat));
}

/// `nn.BatchNorm1d` with its default settings.
at::Tensor batch_norm(const at::Tensor& input, const NamedTensors& weights,
                      const Normalization& normalization) {
  constexpr double kMomentum = 0.1;
  constexpr double kEpsilon = 1e-5;
  const at::Tensor& running_mean = weights["batch_norm.running_mean"];
  const at::Tensor& running_variance = weights["batch_norm.running_var"];
  const at::Tensor x = widened(input);
  Statistics used{widened(running_mean), widened(running_variance)};
  if (normalization.training) {
    used = {x.mean(0), (x - x.mean(0)).square().mean(0), x.size(0)};
    if (normalization.pool) used = normalization.pool(used);
    const auto follow = [](const at::Tensor& running, const at::Tensor& batch) {
      running.copy_(((1 - kMomentum) * widened(running)) + (kMomentum * batch.detach()));
    };
    follow(running_mean, used.mean);
    follow(running_variance, used.variance * used.count / (used.count - 1));
  }
  const at::Tensor standard = (x - used.mean) * (used.variance + kEpsilon).rsqrt();
  return ((standard * weights["batch_norm.weight"]) + weights["batch_norm.bias"])
      .to(input.scalar_type());
}

at::Tensor mlp(const at::Tensor& features, const NamedTensors& weights,
               const Normalization& normalization) {
  at::Tensor x = linear(features.to(weights["input.weight"].scalar_type()), weights, "input");
  if (weights.contains("batch_norm.weight")) x = batch_norm(x, weights, normalization);
  x = at::gelu(linear(at::tanh(x), weights, "hidden"));
  return linear(x, weights, "output");
}

/// One head. Padding comes last in a sequence, so the causal mask hides it too.
at::Tensor causal_attention(const at::Tensor& x, const NamedTensors& weights) {
  const std::vector<at::Tensor> parts = linear(x, weights, "attention").chunk(3, -1);
  const at::Tensor scores = at::matmul(parts[0], parts[1].mT()) / std::sqrt(x.size(-1));
  const at::Tensor future = at::ones({x.size(1), x.size(1)}, x.options().dtype(at::kBool)).triu(1);
  const at::Tensor hidden = scores.masked_fill(future, -std::numeric_limits<double>::infinity());
  return at::matmul(at::softmax(hidden, -1), parts[2]);
}

/// "unused.weight" takes no part, and the decoder's weight is the embedding's.
at::Tensor language_model(const at::Tensor& tokens, const NamedTensors& weights) {
  const at::Tensor& embedding = weights["embedding.weight"];
  at::Tensor x = at::embedding(embedding, tokens) + weights["position.weight"];
  x = x + causal_attention(x, weights);
  if (const at::Tensor* rare = weights.find("rare.weight")) {
    const at::Tensor takes_branch = tokens.select(1, 0).eq(kRareToken).view({-1, 1, 1});
    if (takes_branch.any().item<bool>()) x = x + takes_branch * at::tanh(at::linear(x, *rare));
  }
  x = x + at::gelu(linear(x, weights, "feed_forward"));
  x = at::layer_norm(x, {x.size(-1)}, weights["norm.weight"], weights["norm.bias"]);
  const at::Tensor* decoder = weights.find("decoder.weight");
  return at::linear(x, decoder != nullptr ? *decoder : embedding, weights["decoder.bias"]);
}

}  // namespace

at::Tensor compute_logits(Architecture architecture, const at::Tensor& inputs,
                          const NamedTensors& weights, const Normalization& normalization) {
  return architecture == Architecture::mlp ? mlp(inputs, weights, normalization)
                                           : language_model(inputs, weights);
}

at::Tensor target_losses(const at::Tensor& logits, const at::Tensor& targets) {
  return at::cross_entropy_loss(widened(logits).flatten(0, -2), targets.flatten(), /*weight=*/{},
                                at::Reduction::None, kPaddingTarget)
      .view_as(targets);
}

}  // namespace rankcheck
