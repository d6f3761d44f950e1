#include "reference_trainer/parallel/stage.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <utility>

#include "reference_trainer/precision.h"

namespace reference {

using rankcheck::Samples;

Stage::Stage(rankcheck::Session& session, const Mesh& mesh, rankcheck::NamedTensors weights,
             Techniques techniques)
    : session_(session),
      job_(session.job()),
      mesh_(mesh),
      weights_(std::move(weights)),
      by_(std::move(techniques)) {}

at::Tensor Stage::empty_activations(const Samples& batch) const {
  const at::Tensor tokens = by_.tensor->own_tokens(by_.context->own_tokens(batch.inputs));
  const int first = mesh_.pipeline.rank() * job_.model.blocks / mesh_.pipeline.size();
  const at::Tensor norm = layer(fmt::format("blocks.{}.attention_norm", first)).weight;
  return norm.new_empty({tokens.size(0), tokens.size(1), norm.size(0)});
}

at::Tensor Stage::forward(const Samples& batch, const at::Tensor& input) const {
  const Autocast autocast(batch.inputs.device().type(), job_.precision);
  const at::Tensor tokens = by_.context->own_tokens(batch.inputs);
  at::Tensor x = mesh_.pipeline.is_first() ? embed(tokens) : input;

  const int blocks = job_.model.blocks / mesh_.pipeline.size();
  for (int index = 0; index < blocks; ++index) {
    const std::string name = fmt::format("blocks.{}.", (mesh_.pipeline.rank() * blocks) + index);
    const Map block = [=, this](const at::Tensor& own) { return run_block(name, own, tokens); };
    x = job_.parallel->recompute ? by_.recomputation->run(block, x) : block(x);
  }
  return mesh_.pipeline.is_last() ? loss(batch, x) : x;
}

at::Tensor Stage::embed(const at::Tensor& tokens) const {
  const at::Tensor positions = by_.context->own_positions(weights_["position.weight"]).unsqueeze(0);
  return by_.vocabulary->embed(tokens, weights_["embedding.weight"]) +
         by_.tensor->own_tokens(positions);
}

at::Tensor Stage::run_block(const std::string& block, const at::Tensor& input,
                            const at::Tensor& tokens) const {
  const at::Tensor x = input + attend(block, normalize(block + "attention_norm", input));
  return x + feed_forward(block, normalize(block + "feed_forward_norm", x), tokens);
}

at::Tensor Stage::attend(const std::string& block, const at::Tensor& x) const {
  const at::Tensor inside = by_.tensor->enter(x);
  const auto own_heads = [&](const char* name) {
    const std::int64_t heads = rankcheck::kAttentionHeads / mesh_.tensor.size();
    return column_parallel(block + name, inside).unflatten(-1, {heads, -1});
  };
  const at::Tensor mixed =
      by_.context->attend(own_heads("query"), own_heads("key"), own_heads("value"));
  return by_.tensor->row_parallel(normalize(block + "head_norm", mixed).flatten(2),
                                  layer(block + "projection"));
}

at::Tensor Stage::feed_forward(const std::string& block, const at::Tensor& x,
                               const at::Tensor& tokens) const {
  if (job_.model.experts > 0) {
    return by_.experts->mix(x, by_.tensor->own_tokens(tokens),
                            {.router = weights_[block + "router.weight"],
                             .up = layer(block + "experts.up"),
                             .down = layer(block + "experts.down")});
  }
  const at::Tensor hidden = at::gelu(column_parallel(block + "up", by_.tensor->enter(x)));
  return by_.tensor->row_parallel(hidden, layer(block + "down"));
}

// The output layer's weight is the embedding's.
at::Tensor Stage::loss(const Samples& batch, const at::Tensor& x) const {
  const Layer decoder{.weight = weights_["embedding.weight"], .bias = weights_["decoder.bias"]};
  const at::Tensor logits = by_.vocabulary->logits(normalize("norm", x), decoder);
  const at::Tensor losses = by_.vocabulary->losses(logits, by_.context->own_tokens(batch.targets),
                                                   job_.model.label_smoothing);
  const at::Tensor mean = mesh_.context.all_reduce(losses.detach().sum()) / batch.target_count();
  session_.report_forward(batch, {.loss = mean, .logits = logits}, decoder.weight);
  return by_.context->share_of_mean(losses, batch);
}

Layer Stage::layer(const std::string& name) const {
  return {.weight = weights_[name + ".weight"], .bias = weights_[name + ".bias"]};
}

at::Tensor Stage::normalize(const std::string& name, const at::Tensor& x) const {
  const auto [weight, bias] = layer(name);
  return at::layer_norm(x, {x.size(-1)}, weight, bias);
}

at::Tensor Stage::column_parallel(const std::string& name, const at::Tensor& inside) const {
  const auto [weight, bias] = layer(name);
  return at::linear(inside, weight, bias);
}

}  // namespace reference
