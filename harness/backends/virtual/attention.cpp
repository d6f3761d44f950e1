// Flash attention, in each form in which CUDA has it, on the CPU's one form.
#include <ATen/ATen.h>

#include <array>
#include <limits>

#include "harness/backends/virtual/host_kernels.h"
#include "harness/backends/virtual/unsupported.h"

namespace rankcheck::virtual_gpus {
namespace {

using at::Tensor;
using c10::DispatchKeySet;
using c10::OperatorHandle;
using torch::jit::Stack;

/// A call's arguments by name, since each release of torch adds some.
class FlashCall {
 public:
  FlashCall(const OperatorHandle& op, Stack* stack)
      : schema_(&op.schema()), given_(pop_arguments(op, stack)) {
    if (value("dropout_p").toDouble() != 0) refuse("dropout");
    for (const char* name : {"seqused_k", "alibi_slopes", "block_table", "grad_logsumexp"}) {
      if (tensor(name).defined()) refuse(name);
    }
  }

  [[nodiscard]] c10::IValue value(const char* name) const {
    const std::optional<int> index = schema_->argumentIndexWithName(name);
    return index ? given_.at(*index) : c10::IValue();
  }
  [[nodiscard]] Tensor tensor(const char* name) const {
    return value(name).toOptional<Tensor>().value_or(Tensor());
  }
  [[nodiscard]] bool is_causal() const { return value("is_causal").toBool(); }
  [[nodiscard]] std::optional<double> scale() const { return value("scale").toOptional<double>(); }

 private:
  static void refuse(const char* what) {
    unsupported(c10::str(what, " in a direct call of flash attention"));
  }

  const c10::FunctionSchema* schema_;
  Stack given_;
};

/// CUDA's kernels also return these, for dropout and for debugging.
void push_unused_results(Stack* stack, const Tensor& query) {
  torch::jit::push(*stack, at::zeros({2}, at::kUInt64), at::zeros({}, at::kUInt64),
                   query.new_empty({0}));
}

// ---- The form behind `scaled_dot_product_attention`: [batch, head, token, feature]. ----

void attend_by_head(const OperatorHandle& op, DispatchKeySet /*keys*/, Stack* stack) {
  const FlashCall call(op, stack);
  const Tensor query = call.tensor("query");
  const Tensor key = call.tensor("key");
  const auto [output, log_sums] = at::_scaled_dot_product_flash_attention_for_cpu(
      query, key, call.tensor("value"), 0, call.is_causal(), {}, call.scale());
  torch::jit::push(*stack, output, log_sums.contiguous(), Tensor(), Tensor(), query.size(2),
                   key.size(2));
  push_unused_results(stack, query);
}

void attend_by_head_backward(const OperatorHandle& op, DispatchKeySet /*keys*/, Stack* stack) {
  const FlashCall call(op, stack);
  const auto [query, key, value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
      call.tensor("grad_out"), call.tensor("query"), call.tensor("key"), call.tensor("value"),
      call.tensor("out"), call.tensor("logsumexp"), 0, call.is_causal(), {}, call.scale());
  torch::jit::push(*stack, query, key, value);
}

// ---- The form of flash-attn: [batch, token, head, feature], or packed [token, head, feature].
// ----

/// One sequence of such a call. Its views have a batch of one, in the order of the CPU's kernel.
class Sequence {
 public:
  static std::int64_t count(const FlashCall& call) {
    const Tensor starts = call.tensor("cum_seq_q");
    return starts.defined() ? starts.numel() - 1 : call.tensor("query").size(0);
  }

  Sequence(const FlashCall& call, std::int64_t number) : call_(&call), number_(number) {}

  [[nodiscard]] Tensor queries(const Tensor& all) const { return view(all, "cum_seq_q"); }
  [[nodiscard]] Tensor keys(const Tensor& all) const { return view(all, "cum_seq_k"); }
  [[nodiscard]] Tensor log_sums(const Tensor& all) const {
    return queries(all.mT().unsqueeze(-1)).squeeze(-1);
  }
  [[nodiscard]] Tensor query() const { return queries(call_->tensor("query")); }
  [[nodiscard]] Tensor key() const { return keys(call_->tensor("key")); }
  [[nodiscard]] Tensor value() const { return keys(call_->tensor("value")); }
  [[nodiscard]] bool is_empty() const { return query().numel() == 0 || key().numel() == 0; }

  /// The window is measured from the diagonal that ends at the last query and the last key.
  [[nodiscard]] Tensor mask() const {
    const std::int64_t rows = query().size(2);
    const std::int64_t columns = key().size(2);
    const auto reach = [&](const char* side) {
      const std::int64_t given = call_->value(side).toOptional<std::int64_t>().value_or(-1);
      return given < 0 ? rows + columns : given;
    };
    const std::int64_t right = call_->is_causal() ? 0 : reach("window_size_right");
    const Tensor is_seen = at::ones({rows, columns}, at::kBool)
                               .tril(columns - rows + right)
                               .triu(columns - rows - reach("window_size_left"));
    return at::where(is_seen, 0, -std::numeric_limits<float>::infinity()).to(query().dtype());
  }

 private:
  [[nodiscard]] Tensor view(const Tensor& all, const char* starts_name) const {
    const Tensor starts = call_->tensor(starts_name);
    const Tensor own = starts.defined() ? all.slice(0, starts[number_].item<std::int64_t>(),
                                                    starts[number_ + 1].item<std::int64_t>())
                                        : all[number_];
    return own.transpose(0, 1).unsqueeze(0);
  }

  const FlashCall* call_;
  std::int64_t number_;
};

void attend_by_token(const OperatorHandle& op, DispatchKeySet /*keys*/, Stack* stack) {
  const FlashCall call(op, stack);
  const Tensor query = call.tensor("query");
  const Tensor output = at::zeros_like(query);
  const Tensor log_sums = at::zeros(query.select(-1, 0).mT().sizes(), at::kFloat);
  for (std::int64_t number = 0; number < Sequence::count(call); ++number) {
    const Sequence each(call, number);
    if (each.is_empty()) continue;
    const auto [own_output, own_log_sums] = at::_scaled_dot_product_flash_attention_for_cpu(
        each.query(), each.key(), each.value(), 0, /*is_causal=*/false, each.mask(), call.scale());
    each.queries(output).copy_(own_output);
    each.log_sums(log_sums).copy_(own_log_sums);
  }
  torch::jit::push(*stack, output, log_sums);
  push_unused_results(stack, query);
}

void attend_by_token_backward(const OperatorHandle& op, DispatchKeySet /*keys*/, Stack* stack) {
  const FlashCall call(op, stack);
  const Tensor of_query = at::zeros_like(call.tensor("query"));
  const Tensor of_key = at::zeros_like(call.tensor("key"));
  const Tensor of_value = at::zeros_like(call.tensor("value"));
  for (std::int64_t number = 0; number < Sequence::count(call); ++number) {
    const Sequence each(call, number);
    if (each.is_empty()) continue;
    const auto [query, key, value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
        each.queries(call.tensor("grad_out")), each.query(), each.key(), each.value(),
        each.queries(call.tensor("out")), each.log_sums(call.tensor("logsumexp")), 0,
        /*is_causal=*/false, each.mask(), call.scale());
    each.queries(of_query).copy_(query);
    each.keys(of_key).copy_(key);
    each.keys(of_value).copy_(value);
  }
  torch::jit::push(*stack, of_query, of_key, of_value);
}

constexpr auto kAttentionKernels = std::to_array<NamedKernel>({
    {"_scaled_dot_product_flash_attention", attend_by_head},
    {"_scaled_dot_product_flash_attention_backward", attend_by_head_backward},
    {"_flash_attention_forward", attend_by_token},
    {"_flash_attention_backward", attend_by_token_backward},
});

}  // namespace

std::span<const NamedKernel> attention_kernels() { return kAttentionKernels; }

}  // namespace rankcheck::virtual_gpus
