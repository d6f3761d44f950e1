#include "harness/rank/probe/lineage.h"

#include <ATen/record_function.h>
#include <pthread.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace rankcheck {
namespace {

// A pipeline's stage makes a new leaf for every micro-batch.
constexpr std::size_t kMostFirstUses = 1 << 16;

/// These apply a matrix and add a bias in one.
constexpr auto kAffineOperators = std::to_array<std::string_view>(
    {"aten::linear", "aten::addmm", "aten::baddbmm", "aten::conv", "aten::lstm", "aten::gru"});

struct Known {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;  ///< Keeps its address from being reused.
  Lineage lineage = {};
  bool holds_weights = false;  ///< Whatever an optimizer adds to it.
};

struct Lineages {
  std::mutex mutex;
  std::unordered_map<const c10::StorageImpl*, Known> by_storage;
  std::size_t prune_at = 0;
  std::unordered_map<WeightId, FirstUse> first_uses;
  std::vector<WeightId> used_since_exchange;  ///< For the first time, in this forward pass.

  Known& entry_of(const at::Tensor& tensor) {
    if (by_storage.size() >= prune_at) {
      std::erase_if(by_storage, [](const auto& entry) { return entry.second.storage.expired(); });
      prune_at = 1024 + (2 * by_storage.size());
    }
    const c10::Storage& storage = tensor.storage();
    return by_storage.try_emplace(storage.unsafeGetStorageImpl(), storage.getWeakStorageImpl())
        .first->second;
  }
};

/// Never destroyed, as other threads may run operators while the process exits.
Lineages& lineages() {
  static auto* const all = new Lineages();
  return *all;
}

std::atomic<bool> is_following = false;
std::atomic<std::uint64_t> origins_made = 0;

/// A subclass may compute its size in Python, and one that is being traced has none. They count as
/// large.
std::int64_t count_of_elements(const at::Tensor& tensor) {
  const c10::TensorImpl* const impl = tensor.unsafeGetTensorImpl();
  const bool is_plain = !impl->is_python_dispatch() && !impl->has_symbolic_sizes_strides();
  return is_plain ? impl->numel() : kFewestActivations;
}

struct Input {
  Lineage lineage;
  bool is_small = false;
  bool may_be_data = false;          ///< Unlike a scalar, or the padding in a list of weights.
  bool is_trained_argument = false;  ///< It requires a gradient, and is not one of a list.
};

/// The rule for a forward pass, and for all that happens outside the backward pass's nodes.
Lineage derive_forward(std::string_view name, std::span<const Input> inputs) {
  const bool has_large = !std::ranges::all_of(inputs, &Input::is_small);
  const bool overwrites_first = name.ends_with("_");
  Lineage result;
  Origin matrix;
  bool meets_data = at::GradMode::is_enabled() &&
                    std::ranges::count(inputs, true, &Input::is_trained_argument) > 1;
  for (const Input& input : inputs) {
    // A norm that all ranks have summed may scale every gradient, but it exchanges none of them.
    if (input.is_small && has_large) continue;
    Lineage own = input.lineage;
    const bool is_destination = overwrites_first && &input == inputs.data();
    meets_data |= own.content != Content::weights && input.may_be_data && !is_destination;
    if (own.content == Content::weights) {
      if (own.origin.landmark == Landmark::weight) matrix = own.origin;
      own.origin = {};
    }
    result.merge(own);
  }
  if (result.content == Content::weights && !meets_data) {
    const auto first = std::ranges::find(inputs, Content::weights,
                                         [](const Input& each) { return each.lineage.content; });
    result.origin = first->lineage.origin;  // A cast or a view still stands for the weight.
    return result;
  }
  if (result.content == Content::weights) result.content = Content::activations;
  if (result.content != Content::activations) return result;

  const bool is_affine = std::ranges::any_of(
      kAffineOperators, [&](std::string_view each) { return name.starts_with(each); });
  const Origin before = result.origin;
  if (matrix.weight != 0 || is_affine) result.origin = new_origin(Landmark::weight, matrix.weight);
  Lineages& all = lineages();
  for (const Input& input : inputs) {
    const WeightId weight = input.lineage.origin.weight;
    if (input.lineage.content != Content::weights || weight == 0) continue;
    const Origin& after = weight == matrix.weight ? before : result.origin;
    const bool adds = name.starts_with("aten::add") || (is_affine && weight != matrix.weight);
    const std::scoped_lock lock(all.mutex);
    if (all.first_uses.size() >= kMostFirstUses) break;
    const FirstUse use{.is_known = true,
                       .adds = adds,
                       .looks_up = name == "aten::embedding",
                       .after = after.landmark,
                       .weight = after.weight};
    if (all.first_uses.try_emplace(weight, use).second) {
      all.used_since_exchange.push_back(weight);
    }
  }
  return result;
}

/// A new gradient owes nothing to the exchanges that gave the rank its weights or activations.
Lineage derive_backward(std::span<const Input> inputs) {
  Lineage result{.content = Content::gradients};
  Lineages& all = lineages();
  const std::scoped_lock lock(all.mutex);
  all.used_since_exchange.clear();
  for (const Input& input : inputs) {
    if (input.lineage.content == Content::gradients) result.exchanges |= input.lineage.exchanges;
  }
  return result;
}

/// Calls `visit` with each tensor and, for one in a list, its index.
template <class Visit>
void for_each_tensor(std::span<const c10::IValue> values, const Visit& visit) {
  for (const c10::IValue& value : values) {
    if (value.isTensor()) visit(value.toTensor(), std::optional<std::size_t>());
    if (!value.isList()) continue;
    const c10::ArrayRef<c10::IValue> items = value.toListRef();
    for (std::size_t i = 0; i < items.size() && items[i].isTensor(); ++i) {
      visit(items[i].toTensor(), std::optional(i));
    }
  }
}

struct Results final : at::ObserverContext {
  std::vector<Lineage> lineages;  ///< One for all outputs, or for a `_foreach` one for each.
};

std::unique_ptr<at::ObserverContext> before_operator(const at::RecordFunction& call) {
  const std::string_view name = call.name();
  if (!is_following || name.starts_with("c10d::")) return nullptr;
  const bool is_foreach = name.starts_with("aten::_foreach_");
  const std::span arguments(call.inputs().data(), call.inputs().size());
  std::vector<std::vector<Input>> inputs(1);
  for_each_tensor(arguments, [&](const at::Tensor& tensor, std::optional<std::size_t> index) {
    if (!tensor.defined() || (is_foreach && !index)) return;
    const std::size_t slot = is_foreach ? *index : 0;
    if (slot >= inputs.size()) inputs.resize(slot + 1);
    const std::int64_t count = count_of_elements(tensor);
    inputs[slot].push_back({lineage_of(tensor), count < kFewestActivations, !index && count != 1,
                            !index && tensor.requires_grad()});
  });
  auto results = std::make_unique<Results>();
  const bool is_backward = is_inside_backward_node();
  for (const std::vector<Input>& each : inputs) {
    results->lineages.push_back(is_backward ? derive_backward(each) : derive_forward(name, each));
  }
  if (is_foreach && name.ends_with("_") && !arguments.empty()) {  // It returns nothing.
    for_each_tensor(arguments.first(1), [&](const at::Tensor& tensor, auto index) {
      if (index < inputs.size()) add_lineage(tensor, results->lineages[index.value_or(0)]);
    });
  }
  return results;
}

void after_operator(const at::RecordFunction& call, at::ObserverContext* context) {
  if (context == nullptr) return;
  const std::vector<Lineage>& results = dynamic_cast<Results&>(*context).lineages;
  const std::vector<c10::IValue>& outputs = call.outputs();
  for_each_tensor(outputs, [&](const at::Tensor& tensor, auto index) {
    if (!tensor.defined()) return;
    Lineage lineage = results[std::min(index.value_or(0), results.size() - 1)];
    lineage.in_graph = tensor.requires_grad();
    if (lineage.origin.elements == 0) lineage.origin.elements = count_of_elements(tensor);
    add_lineage(tensor, lineage);
  });
}

}  // namespace

void Lineage::merge(const Lineage& other) {
  content = std::max(content, other.content);
  exchanges |= other.exchanges;
  if (other.origin.time >= origin.time && (other.origin.time > 0 || origin.weight == 0)) {
    origin = other.origin;
  }
  in_graph |= other.in_graph;
}

void follow_lineage(bool is_wanted) {
  static const at::CallbackHandle callback = [] {
    ::pthread_atfork(nullptr, nullptr, [] { is_following = false; });  // The mutex may be held.
    return at::addGlobalCallback(at::RecordFunctionCallback(before_operator, after_operator)
                                     .needsInputs(true)
                                     .needsOutputs(true)
                                     .scopes({at::RecordScope::FUNCTION}));
  }();
  is_following = is_wanted;
  is_wanted ? at::reenableCallback(callback) : at::disableCallback(callback);
}

bool is_following_lineage() { return is_following; }

Lineage lineage_of(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.has_storage()) return {};
  const torch::autograd::AutogradMeta* const autograd =
      torch::autograd::impl::get_autograd_meta(tensor);
  Lineages& all = lineages();
  const std::scoped_lock lock(all.mutex);
  if (autograd != nullptr && autograd->requires_grad_ && !autograd->grad_fn_) {
    Known& known = all.entry_of(tensor);
    known.holds_weights = true;
    known.lineage.content = Content::weights;
    known.lineage.origin = {.landmark = tensor.dim() > 1 ? Landmark::weight : Landmark::none,
                            .weight = reinterpret_cast<WeightId>(tensor.unsafeGetTensorImpl())};
    return known.lineage;
  }
  const auto found = all.by_storage.find(tensor.storage().unsafeGetStorageImpl());
  if (found != all.by_storage.end()) return found->second.lineage;
  // A kernel that is no operator has computed it, from anything.
  if (autograd != nullptr && autograd->grad_fn_) {
    return {.content = Content::activations, .exchanges = ~ExchangeSet{0}, .in_graph = true};
  }
  return {};
}

void add_lineage(const at::Tensor& tensor, const Lineage& lineage) {
  if (!tensor.defined() || !tensor.has_storage()) return;
  if (lineage.content == Content::other && lineage.exchanges == 0) return;
  Lineages& all = lineages();
  const std::scoped_lock lock(all.mutex);
  Known& known = all.entry_of(tensor);
  if (known.holds_weights) {
    known.lineage.exchanges |= lineage.exchanges;
  } else {
    known.lineage.merge(lineage);
  }
}

Origin new_origin(Landmark landmark, WeightId weight) { return {landmark, weight, ++origins_made}; }

FirstUse first_use_of(WeightId weight) {
  Lineages& all = lineages();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.first_uses.find(weight);
  return found == all.first_uses.end() ? FirstUse() : found->second;
}

void note_exchange_of_activations() {
  Lineages& all = lineages();
  const std::scoped_lock lock(all.mutex);
  for (const WeightId weight : std::exchange(all.used_since_exchange, {})) {
    all.first_uses[weight].precedes_exchange = true;
  }
}

bool is_inside_backward_node() {
  const auto node = torch::autograd::get_current_node();
  return node && !node->next_edges().empty();  // The node that accumulates a gradient has no edge.
}

}  // namespace rankcheck
