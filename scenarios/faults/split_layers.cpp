// The faults of the model-parallel family that lie in a layer's forward or backward pass.
#include <ATen/ATen.h>

#include <memory>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

/// Meant to divide the bias by the tensor-parallel size, and has found that size to be 1.
class AddsTheWholeBias : public Experts {
 public:
  using Experts::Experts;

 protected:
  [[nodiscard]] at::Tensor share_of(const at::Tensor& bias) const override { return bias; }
};

/// Takes the gradient of the experts' input for a replicated one, which needs no all-reduce.
class EntersUnseen : public Experts {
 public:
  using Experts::Experts;

 protected:
  [[nodiscard]] at::Tensor enter(const at::Tensor& x) const override { return x; }
};

/// To overlap the two, its backward pass multiplies this rank's tokens first and gathers after
/// that. The other ranks' tokens then arrive multiplied by those ranks' slices of the weight.
class GathersAfterMultiplying : public SequenceParallel {
 public:
  using SequenceParallel::SequenceParallel;

 protected:
  [[nodiscard]] at::Tensor multiply_and_leave(const at::Tensor& x,
                                              const at::Tensor& weight) const override {
    const at::Tensor output = SequenceParallel::multiply_and_leave(x.detach(), weight);
    const auto input_gradient = [this, slice = weight.detach()](const at::Tensor& gradient) {
      return axis().all_gather(gradient.matmul(slice.to(gradient.dtype())), kSequenceDim);
    };
    const auto zeros = [&](const at::Tensor&) { return at::zeros_like(output); };
    return output + with_backward(x, zeros, input_gradient);
  }
};

/// A token's place among all is taken to be its place among this rank's, plus those of earlier
/// ranks.
class OffsetsEachRankOnce : public SequenceParallel {
 public:
  using SequenceParallel::SequenceParallel;

  [[nodiscard]] at::Tensor all_tokens(const at::Tensor& own) const override {
    return axis().all_gather(own.flatten(), 0);
  }
};

class SmoothsOverItsOwnRange : public Vocabulary {
 public:
  using Vocabulary::Vocabulary;

 protected:
  [[nodiscard]] at::Tensor mean_of(const at::Tensor& own_logits) const override {
    return own_logits.mean(-1);
  }
};

/// Gathers the logits, as for generating text, and hands them to the same loss as ever.
class GathersItsOutput : public Vocabulary {
 public:
  using Vocabulary::Vocabulary;

  [[nodiscard]] at::Tensor logits(const at::Tensor& x, const Layer& layer) const override {
    return with_backward(
        Vocabulary::logits(x, layer),
        [this](const at::Tensor& own) { return axis().all_gather(own, -1); },
        [this](const at::Tensor& gradient) { return axis().own_chunk(gradient, -1); });
  }
};

/// Takes the sequence in chunks. Their partial gradients are put side by side in a buffer that is
/// like the hidden states, and so counts as replicated.
class ProjectsInChunks : public Vocabulary {
 public:
  using Vocabulary::Vocabulary;

  [[nodiscard]] at::Tensor logits(const at::Tensor& x, const Layer& layer) const override {
    std::vector<at::Tensor> chunks = x.chunk(4, kSequenceDim);
    for (at::Tensor& chunk : chunks) chunk = at::linear(chunk, layer.weight, layer.bias);
    return at::cat(chunks, kSequenceDim);
  }
};

/// Each rank takes the mean over its own targets, and the ranks are averaged like replicas.
class DividesByItsOwnCount : public ContextParallel {
 public:
  using ContextParallel::ContextParallel;

  [[nodiscard]] at::Tensor share_of_mean(const at::Tensor& own_losses,
                                         const rankcheck::Samples& batch) const override {
    return own_losses.sum() / own_tokens(batch.targets).ge(0).sum().clamp_min(1) / axis().size();
  }
};

/// Its table is still the whole one, of which a layer reads as many rows as it has tokens.
class KeepsTheWholeTable : public ContextParallel {
 public:
  using ContextParallel::ContextParallel;

  [[nodiscard]] at::Tensor own_positions(const at::Tensor& table) const override {
    return table.narrow(0, 0, table.size(0) / axis().size());
  }
};

/// The table is sharded on the model from which the stages were copied.
void train_with_table_of_unsplit_model(rankcheck::Session& session) {
  Parts parts;
  if (session.job().parallel && session.job().parallel->pipeline > 1) {
    parts.context_parallel = make<KeepsTheWholeTable>;
  }
  train(session, parts);
}

/// Moves the senders' dimension past the batch's, and not past the tokens' too. The sizes still
/// fit.
class ReshapesTooSoon : public ContextParallel {
 public:
  using ContextParallel::ContextParallel;

 protected:
  [[nodiscard]] at::Tensor to_own_tokens(const at::Tensor& x) const override {
    const at::Tensor by_sender =
        all_to_all(axis(), at::stack(x.chunk(axis().size(), kSequenceDim)));
    return by_sender.transpose(0, 1).reshape({x.size(0), by_sender.size(2), -1, x.size(3)});
  }
};

/// Asks a global registry for "the tensor-parallel group". This model has been given another, and
/// the registry's ranks are data parallel in it.
class SharesWithTheGlobalGroup : public Recomputation {
 public:
  using Recomputation::Recomputation;

 protected:
  [[nodiscard]] const Axis* sharers() const override { return &mesh().data; }
};

}  // namespace

Faults split_layer_faults() {
  return {
      {"bias-on-every-rank", replacing(&Parts::experts, make<AddsTheWholeBias>)},
      {"expert-input-not-reduced", replacing(&Parts::experts, make<EntersUnseen>)},
      {"gathered-after-product",
       replacing(&Parts::sequence_parallel, make<GathersAfterMultiplying>)},
      {"one-offset-per-rank", replacing(&Parts::sequence_parallel, make<OffsetsEachRankOnce>)},
      {"smoothing-over-shard", replacing(&Parts::vocabulary, make<SmoothsOverItsOwnRange>)},
      {"gathered-logits", replacing(&Parts::vocabulary, make<GathersItsOutput>)},
      {"chunks-not-reduced", replacing(&Parts::vocabulary, make<ProjectsInChunks>)},
      {"own-target-count", replacing(&Parts::context_parallel, make<DividesByItsOwnCount>)},
      {"stage-table-not-sharded", train_with_table_of_unsplit_model},
      {"heads-mixed-with-tokens", replacing(&Parts::context_parallel, make<ReshapesTooSoon>)},
      {"saved-over-global-group", replacing(&Parts::recomputation, make<SharesWithTheGlobalGroup>)},
  };
}

}  // namespace reference::faults
