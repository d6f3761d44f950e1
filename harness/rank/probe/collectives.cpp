#include "harness/rank/probe/collectives.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/library.h>

#include <array>
#include <map>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace rankcheck {
namespace {

constexpr std::string_view kOperatorPrefix = "c10d::";

Probe* listening_probe = nullptr;

/// The name that torch.distributed has for an operator.
std::string operation_name(std::string_view name) {
  static const std::map<std::string_view, std::string_view> operations = {
      {"allreduce", "all_reduce"},
      {"allreduce_coalesced", "all_reduce_coalesced"},
      {"allgather", "all_gather"},
      {"allgather_base", "all_gather_into_tensor"},
      {"allgather_coalesced", "all_gather_coalesced"},
      {"allgather_into_tensor_coalesced", "all_gather_into_tensor_coalesced"},
      {"reduce_scatter_base", "reduce_scatter_tensor"},
      {"alltoall", "all_to_all"},
      {"alltoall_base", "all_to_all_single"},
      {"recv_any_source", "recv"}};
  name.remove_prefix(kOperatorPrefix.size());
  if (name.starts_with('_')) name.remove_prefix(1);
  if (name.ends_with('_')) name.remove_suffix(1);
  const auto found = operations.find(name);
  return std::string(found == operations.end() ? name : found->second);
}

std::string reduction_name(const c10d::ReduceOp& reduction) {
  constexpr std::array kNames = {"sum",  "avg", "product", "min",       "max",
                                 "band", "bor", "bxor",    "premul_sum"};
  return reduction.op_ < kNames.size() ? kNames.at(reduction.op_) : "unknown";
}

using Operands = std::vector<at::Tensor>;

void collect_operands(const c10::IValue& value, Operands& operands) {
  if (value.isTensor() && value.toTensor().defined()) operands.push_back(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& item : value.toListRef()) collect_operands(item, operands);
}

Json describe_all(const Operands& operands) {
  Json entries = Json::array();
  for (const at::Tensor& operand : operands) entries.push_back(describe(operand));
  return entries;
}

/// Whether the group sends tensors of this device through NCCL, or through what poses as it.
bool goes_through_nccl(c10d::ProcessGroup& group, c10::Device device) {
  if (!device.is_cuda()) return false;
  const std::vector<c10::Device> devices = group.getDeviceTypes();
  return std::ranges::any_of(devices, &c10::Device::is_cuda) &&
         group.getBackend(c10::kCUDA)->getBackendName() != "gloo";
}

/// The global ranks, in the group's order. Empty for all ranks, or if the backend does not tell.
std::vector<std::uint64_t> members_of(c10d::ProcessGroup& group) {
  if (!group.hasBackends()) return {};
  try {
    return group.getDefaultBackend()->getBackendOptions()->global_ranks_in_group;
  } catch (const c10::Error&) {
    return {};
  }
}

/// Goes by the schema's argument names, which all of c10d's operators share.
std::optional<Json> describe_call(const c10::FunctionSchema& schema,
                                  const torch::jit::Stack& stack) {
  const std::string operation = operation_name(schema.name());
  c10::intrusive_ptr<c10d::ProcessGroup> group;
  Operands inputs;
  Operands outputs;
  Json fields = roomy_object();
  std::vector<std::string> options;
  const c10::ArrayRef<c10::IValue> values = torch::jit::last(stack, schema.arguments().size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::string& name = schema.arguments().at(i).name();
    const c10::IValue& value = values[i];
    if (name == "process_group") {
      group = value.toCustomClass<c10d::ProcessGroup>();
    } else if (name == "reduce_op") {
      options.push_back(reduction_name(*value.toCustomClass<c10d::ReduceOp>()));
    } else if (name == "root_rank") {
      options.push_back(fmt::format("root {}", value.toInt()));
    } else if (name == "dst" || name == "src") {
      fields["peer"] = value.toInt();
      options.push_back(fmt::format("peer {}", value.toInt()));
    } else if (name == "tag") {  // It follows the group. NCCL ignores it.
      if (value.toInt() != 0 && group && group->getBackendName() == "gloo") {
        fields["tag"] = value.toInt();
        options.push_back(fmt::format("tag {}", value.toInt()));
      }
    } else {
      collect_operands(value, name.starts_with("output") ? outputs : inputs);
    }
  }
  if (!group) return std::nullopt;
  const Operands& any = inputs.empty() ? outputs : inputs;
  const bool is_on_nccl = !any.empty() && goes_through_nccl(*group, any.front().device());
  if (operation.ends_with("barrier")) inputs.clear();  // Its tensor only picks the backend.
  fields["operation"] = operation;
  fields["group"] = group->hasBackends() ? group->getGroupName() : "";
  fields["group_size"] = group->getSize();
  fields["inputs"] = describe_all(inputs);
  fields["outputs"] = describe_all(outputs);
  fields["options"] = fmt::format("{}", fmt::join(options, ", "));
  if (const auto members = members_of(*group); !members.empty()) fields["members"] = members;
  if (is_on_nccl) fields["nccl"] = true;
  return fields;
}

/// Every call passes this key, last before its backend's kernel. Unlike a RecordFunction callback,
/// a kernel here costs the other operators nothing.
constexpr c10::DispatchKey kKey = c10::DispatchKey::BackendSelect;

/// Records before the call, since the call may never return.
void observe(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  Probe* const probe = listening_probe;
  const std::optional<Json> fields =
      probe != nullptr ? describe_call(op.schema(), *stack) : std::nullopt;
  if (fields) probe->record("collective", *fields);
  try {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
  } catch (const c10::Error& error) {
    // torch checks the arguments before it sends anything. The other errors come of waiting.
    const bool has_waited = dynamic_cast<const c10::DistError*>(&error) != nullptr ||
                            op.schema().name().ends_with("monitored_barrier_");
    if (fields) probe->record("refused", {{"unsent", !has_waited}});
    throw;
  } catch (...) {
    if (fields) probe->record("refused", {{"unsent", false}});
    throw;
  }
}

}  // namespace

void intercept_collectives() {
  [[maybe_unused]] static const auto* const kernels = [] {
    auto* library = new torch::Library(torch::Library::IMPL, "c10d", kKey, __FILE__, __LINE__);
    for (const c10::OperatorName& op : c10::Dispatcher::singleton().getAllOpNames()) {
      if (!op.name.starts_with(kOperatorPrefix)) continue;
      library->impl(c10::toString(op).c_str(),
                    torch::CppFunction::makeFromBoxedFunction<&observe>());
    }
    return library;
  }();
}

void watch_collectives(Probe& probe) {
  intercept_collectives();
  listening_probe = &probe;
}

}  // namespace rankcheck
