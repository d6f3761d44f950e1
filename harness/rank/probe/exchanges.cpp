#include "harness/rank/probe/exchanges.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <fmt/format.h>

#include <map>
#include <mutex>
#include <set>

#include "harness/rank/probe/lineage.h"
#include "harness/rank/probe/summary.h"

namespace rankcheck {
namespace {

/// 0 if all elements are equal, as after a layer that starts as zeros.
std::uint64_t digest_of(const at::Tensor& activations) {
  const at::DisableRecordFunctionGuard unobserved;
  const at::Tensor values = activations.detach().cpu().to(at::kFloat).contiguous();
  const std::string_view bytes(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
  const bool is_constant = values.numel() == 0 || values.min().equal(values.max());
  return is_constant ? 0 : summarize(bytes, Element::byte, bytes.size()).digest;
}

/// Autograd records nothing in there, but gives it a backward pass. Only that and inference mode
/// turn off forward-mode differentiation.
bool is_inside_custom_function() {
  const c10::AutogradState& state = c10::AutogradState::get_tls_state();
  return !state.get_fw_grad_mode() && !state.get_inference_mode();
}

}  // namespace

Exchange note_exchange(std::string_view operation, const std::string& route,
                       std::span<const at::Tensor> sent, std::span<const at::Tensor> received) {
  Lineage lineage;
  std::int64_t count = 0;
  for (const at::Tensor& tensor : sent) {
    lineage.merge(lineage_of(tensor));
    count += tensor.numel();
  }
  if (lineage.content == Content::activations && count < kFewestActivations) lineage = {};
  Exchange exchange{.sends = !sent.empty(),
                    .receives = !received.empty(),
                    .content = lineage.content,
                    .relays = lineage.exchanges,
                    .in_graph = lineage.in_graph || is_inside_custom_function(),
                    .in_backward = is_inside_backward_node()};
  if (sent.empty() && received.empty()) return exchange;

  const at::Tensor& operand = sent.empty() ? received.front() : sent.front();
  const bool dispatches = operation.starts_with("all_to_all") || operation == "recv";
  const bool combines = lineage.content == Content::activations && !dispatches &&
                        operation != "send" && lineage.origin.landmark == Landmark::weight;
  bool is_first_of_weight = false;
  {
    static std::mutex mutex;
    static std::map<std::string, int> numbers;
    static std::set<WeightId> digested;
    const std::scoped_lock lock(mutex);
    const std::string key =
        fmt::format("{} {} {} {} {} {}", operation, route, name_of(lineage.content),
                    exchange.in_backward, c10::toString(operand.scalar_type()), operand.dim());
    exchange.number = numbers.try_emplace(key, numbers.size() % kMostExchanges).first->second;
    is_first_of_weight = combines && digested.insert(lineage.origin.weight).second;
  }
  if (lineage.content == Content::activations) note_exchange_of_activations();
  if (combines) exchange.weight = lineage.origin.weight;
  // Where a kernel has hidden the matrix, there is nothing to go by.
  exchange.is_layer_output = !combines || count == lineage.origin.elements;
  if (is_first_of_weight) {
    exchange.digest = digest_of(operand);
    exchange.is_matrix = operand.dim() > 1;
  }

  Lineage result{.content = lineage.content,
                 .exchanges = lineage.exchanges | (ExchangeSet{1} << exchange.number)};
  if (lineage.content == Content::activations || operation == "recv") {
    result.origin = new_origin(dispatches ? Landmark::dispatch : Landmark::combination);
  }
  for (const at::Tensor& tensor : received) add_lineage(tensor, result);
  return exchange;
}

}  // namespace rankcheck
