// Which attention torch picks, and its memory-efficient one. As on a GPU, that keeps no matrix of
// scores in the device's memory: the host computes them, and again in the backward pass.
#include "harness/backends/virtual/on_stand_ins/fused_attention.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <torch/library.h>

#include <cmath>
#include <limits>

#include "harness/backends/virtual/kernels.h"

namespace rankcheck::virtual_gpus {
namespace {

using at::Tensor;
using Four = std::tuple<Tensor, Tensor, Tensor, Tensor>;

/// Flash where the CPU's can do it. Otherwise it is fused where an A100's would be.
std::int64_t choose_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                              const std::optional<Tensor>& mask, double dropout, bool is_causal,
                              std::optional<double> /*scale*/, bool has_groups) {
  const auto choice = [](at::SDPBackend backend) { return static_cast<std::int64_t>(backend); };
  const auto is_usual = [&](const Tensor& each) {
    return !each.is_nested() && each.dim() == 4 && each.itemsize() <= 4 && each.sym_numel() != 0 &&
           each.sym_size(0) == query.sym_size(0) && each.sym_stride(-1) == 1;
  };
  if (!is_usual(query) || !is_usual(key) || !is_usual(value) ||
      key.sym_size(1) != value.sym_size(1)) {
    return choice(at::SDPBackend::math);
  }
  const bool has_own_heads = key.sym_size(1) == query.sym_size(1);
  const bool suits_flash = at::globalContext().userEnabledFlashSDP() && query.itemsize() == 2 &&
                           !(mask && mask->defined()) && query.sym_size(3) == value.sym_size(3) &&
                           (has_own_heads || has_groups) &&
                           (!is_causal || query.sym_size(2) == key.sym_size(2));
  if (suits_flash && dropout == 0) return choice(at::SDPBackend::flash_attention);
  const bool is_fused =
      suits_flash || (at::globalContext().userEnabledMemEfficientSDP() && has_own_heads);
  return choice(is_fused ? at::SDPBackend::efficient_attention : at::SDPBackend::math);
}

/// The steps that both passes take, on the host and in at least 32 bits.
struct Attention {
  Attention(const Tensor& given_query, const Tensor& given_key, const Tensor& given_value,
            const std::optional<Tensor>& bias, const Tensor& seed, double dropout, bool is_causal,
            std::optional<double> given_scale)
      : query(given_query.to(at::kFloat)),
        key(given_key.to(at::kFloat).repeat_interleave(query.size(1) / given_key.size(1), 1)),
        value(given_value.to(at::kFloat).repeat_interleave(query.size(1) / given_key.size(1), 1)),
        scale(given_scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3))))),
        scores(query.matmul(key.mT()).mul_(scale)) {
    if (bias && bias->defined()) scores += *bias;
    if (is_causal) {
      scores.masked_fill_(at::ones(scores.sizes().slice(2), at::kBool).triu(1),
                          -std::numeric_limits<float>::infinity());
    }
    weights = at::_safe_softmax(scores, -1);
    if (dropout == 0) return;
    kept = at::empty_like(scores)
               .bernoulli_(1 - dropout, at::detail::createCPUGenerator(seed.item<std::int64_t>()))
               .mul_(dropout == 1 ? 0 : 1 / (1 - dropout));
  }

  [[nodiscard]] Tensor dropped(const Tensor& all) const {
    return kept.defined() ? all * kept : all;
  }

  Tensor query, key, value;
  double scale;
  Tensor scores, weights, kept;
};

std::tuple<Tensor, Tensor> attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                  const std::optional<Tensor>& bias, const Tensor& seed,
                                  double dropout, bool is_causal, std::optional<double> scale) {
  constexpr std::int64_t kRowAlignment = 32;  // Of the sums, on CUDA.
  const Attention steps(query, key, value, bias, seed, dropout, is_causal, scale);
  const Tensor output = steps.dropped(steps.weights).matmul(steps.value).to(query.dtype());
  const std::int64_t padding = (kRowAlignment - (query.size(2) % kRowAlignment)) % kRowAlignment;
  // CUDA's result has the tokens outside the heads, and models view it so.
  return {output.transpose(1, 2).contiguous().transpose(1, 2),
          at::constant_pad_nd(steps.scores.logsumexp(-1), {0, padding})};
}

/// Ring attention passes the sums and the output of a longer sequence, so it goes by those.
Four attend_backward(const Tensor& grad, const Tensor& query, const Tensor& key,
                     const Tensor& value, const std::optional<Tensor>& bias, const Tensor& output,
                     const Tensor& log_sums, const Tensor& seed, double dropout, bool for_bias,
                     bool is_causal, std::optional<double> scale) {
  const Attention steps(query, key, value, bias, seed, dropout, is_causal, scale);
  const Tensor sums = log_sums.narrow(2, 0, query.size(2)).unsqueeze(-1);
  // A row that is all masked with a huge number has lost its sum to rounding.
  const Tensor share = (steps.scores.logsumexp(-1, /*keepdim=*/true) - sums).exp().nan_to_num(0);
  const Tensor weights = steps.weights * share;
  const Tensor wide = grad.to(at::kFloat);
  const Tensor along = (wide * output).sum(-1, /*keepdim=*/true);
  const Tensor of_scores = weights * (steps.dropped(wide.matmul(steps.value.mT())) - along);
  const auto like = [](const Tensor& by_head, const Tensor& given) {
    return by_head.unflatten(1, {given.size(1), -1}).sum(2).to(given.dtype());
  };
  return {like(of_scores.matmul(steps.key) * steps.scale, query),
          like(of_scores.mT().matmul(steps.query) * steps.scale, key),
          like(steps.dropped(weights).mT().matmul(wide), value),
          for_bias ? of_scores.to(query.dtype()) : Tensor()};
}

template <class Signature>
auto own_operator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

/// The seed is drawn by a kernel of its own, so it is right in a graph too.
Four efficient_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const std::optional<Tensor>& bias, bool /*wants_sums*/, double dropout,
                         bool is_causal, std::optional<double> scale) {
  static const auto op = own_operator<decltype(attend)>("virtual_attention::forward");
  const Tensor seed = at::zeros({}, query.options().dtype(at::kLong));
  if (dropout > 0) seed.random_();
  const auto [output, log_sums] = op.call(query, key, value, bias, seed, dropout, is_causal, scale);
  return {output, log_sums, seed, seed.clone()};
}

Four efficient_attention_backward(const Tensor& grad, const Tensor& query, const Tensor& key,
                                  const Tensor& value, const Tensor& bias, const Tensor& output,
                                  const Tensor& log_sums, const Tensor& seed,
                                  const Tensor& /*offset*/, double dropout,
                                  std::array<bool, 4> is_wanted, bool is_causal,
                                  std::optional<double> scale) {
  static const auto op = own_operator<decltype(attend_backward)>("virtual_attention::backward");
  return op.call(grad, query, key, value, bias, output, log_sums, seed, dropout, is_wanted[3],
                 is_causal, scale);
}

}  // namespace

void register_fused_attention(torch::Library& aten) {
  static torch::Library own(torch::Library::DEF, "virtual_attention", std::nullopt, __FILE__,
                            __LINE__);
  own.def("forward", torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(attend)));
  own.def("backward", torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(attend_backward)));
  for (const char* name : {"forward", "backward"}) {
    own.impl(name, torch::dispatch(c10::DispatchKey::CUDA, launching(run_cpu_kernel)));
  }
  aten.impl("_scaled_dot_product_efficient_attention", TORCH_FN(efficient_attention));
  aten.impl("_scaled_dot_product_efficient_attention_backward",
            TORCH_FN(efficient_attention_backward));
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose_attention);
}

}  // namespace rankcheck::virtual_gpus
