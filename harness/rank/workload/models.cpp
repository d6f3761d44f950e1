// The activations are smooth: where rounding flips a ReLU, a gradient jumps by far more than
// rounding alone explains.
#include "harness/rank/workload/models.h"

#include <ATen/ATen.h>

#include "harness/job/inputs.h"
#include "harness/rank/workload/layers.h"
#include "harness/rank/workload/transformer.h"

namespace rankcheck {
namespace {

at::Tensor widened(const at::Tensor& x) {
  return x.to(at::promote_types(x.scalar_type(), at::kFloat));
}

/// `nn.BatchNorm1d` with its default settings.
at::Tensor batch_norm(const at::Tensor& input, const NamedTensors& weights,
                      const CallSettings& settings) {
  constexpr double kMomentum = 0.1;
  constexpr double kEpsilon = 1e-5;
  const at::Tensor& running_mean = weights["batch_norm.running_mean"];
  const at::Tensor& running_variance = weights["batch_norm.running_var"];
  const at::Tensor x = widened(input);
  Statistics used{widened(running_mean), widened(running_variance)};
  if (settings.training) {
    used = {x.mean(0), (x - x.mean(0)).square().mean(0), x.size(0)};
    if (settings.pool) used = settings.pool(used);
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
               const CallSettings& settings) {
  at::Tensor x = linear(features.to(weights["input.weight"].scalar_type()), weights, "input");
  if (weights.contains("batch_norm.weight")) x = batch_norm(x, weights, settings);
  x = at::gelu(linear(at::tanh(x), weights, "hidden"));
  if (settings.dropout.defined()) x = x * settings.dropout.to(x.scalar_type());
  return linear(x, weights, "output");
}

/// "unused.weight" takes no part, and the decoder's weight is the embedding's.
at::Tensor language_model(const at::Tensor& tokens, const NamedTensors& weights) {
  const at::Tensor& embedding = weights["embedding.weight"];
  at::Tensor x = at::embedding(embedding, tokens) + weights["position.weight"];
  const std::vector<at::Tensor> one_head = linear(x, weights, "attention").chunk(3, -1);
  x = x + causal_attention(one_head[0], one_head[1], one_head[2]);
  if (const at::Tensor* rare = weights.find("rare.weight")) {
    const at::Tensor takes_branch = tokens.select(1, 0).eq(kRareToken).view({-1, 1, 1});
    if (takes_branch.any().item<bool>()) x = x + takes_branch * at::tanh(at::linear(x, *rare));
  }
  x = x + at::gelu(linear(x, weights, "feed_forward"));
  x = layer_norm(x, weights, "norm");
  const at::Tensor* decoder = weights.find("decoder.weight");
  return at::linear(x, decoder != nullptr ? *decoder : embedding, weights["decoder.bias"]);
}

}  // namespace

at::Tensor compute_logits(const ModelSpec& model, const at::Tensor& inputs,
                          const NamedTensors& weights, const CallSettings& settings) {
  if (model.architecture == Architecture::mlp) return mlp(inputs, weights, settings);
  if (model.architecture == Architecture::language) return language_model(inputs, weights);
  return transformer(model, inputs, weights);
}

at::Tensor target_losses(const ModelSpec& model, const at::Tensor& logits,
                         const at::Tensor& targets) {
  return at::cross_entropy_loss(widened(logits).flatten(0, -2), targets.flatten(), /*weight=*/{},
                                at::Reduction::None, kPaddingTarget, model.label_smoothing)
      .view_as(targets);
}

}  // namespace rankcheck
