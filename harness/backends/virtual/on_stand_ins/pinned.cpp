#include "harness/backends/virtual/on_stand_ins/pinned.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "harness/backends/virtual/on_stand_ins/accesses.h"
#include "harness/backends/virtual/placement.h"
#include "harness/backends/virtual/stand_ins.h"

namespace rankcheck::virtual_gpus {
namespace {

constexpr auto kTouchNoValues = std::to_array<std::string_view>(
    {"aten::set_", "aten::is_set_to", "aten::is_pinned", "aten::resize_", "aten::record_stream"});

std::atomic<bool> is_watching = false;

/// Composites are judged by the operators that they call. `tolist` and `numpy` read the bytes
/// themselves, right after `resolve_neg`.
bool touches_values(const c10::OperatorHandle& op, c10::ArrayRef<const c10::IValue> inputs) {
  const c10::FunctionSchema& schema = op.schema();
  if (schema.name() == "aten::resolve_neg" || schema.name().starts_with("c10d::")) return true;
  if (schema.name() == "aten::copy_") {
    return inputs[0].toTensor().is_cpu() && inputs[1].toTensor().is_cpu();
  }
  const auto is_alias = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !is_written(result);
  };
  return schema.name().starts_with("aten::") && op.hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
         std::ranges::none_of(schema.returns(), is_alias) &&
         std::ranges::find(kTouchNoValues, schema.name()) == kTouchNoValues.end();
}

at::CallbackHandle callback();

std::unique_ptr<at::ObserverContext> observe(const at::RecordFunction& call) {
  if (!gpus().has_pinned_copies()) {
    if (is_watching.exchange(false)) at::disableCallback(callback());
    if (gpus().has_pinned_copies()) watch_pinned_memory();  // Another thread has just made one.
    return nullptr;
  }
  const auto inputs = call.inputs();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool is_list = inputs[i].isTensorList();
    for (const c10::IValue& value : is_list ? inputs[i].toListRef() : c10::ArrayRef(inputs[i])) {
      if (!value.isTensor()) continue;
      const at::Tensor& tensor = value.toTensor();
      const bool is_plain = tensor.defined() && tensor.is_cpu() && tensor.has_storage() &&
                            !tensor.unsafeGetTensorImpl()->is_python_dispatch();
      if (!is_plain || !gpus().is_pinned(tensor.storage().data())) continue;
      const auto name = call.operator_name();
      const auto op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
      if (!op || !touches_values(*op, inputs)) return nullptr;
      stand_ins::Work work{.name = op->schema().name()};
      if (work.name == "aten::resolve_neg") work.name = "tolist or numpy";
      add_access(work, tensor, is_written(op->schema().arguments().at(i)));
      gpus().touch_from_host(std::move(work));
    }
  }
  return nullptr;
}

at::CallbackHandle callback() {
  static const at::CallbackHandle handle = at::addGlobalCallback(
      at::RecordFunctionCallback(observe).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  return handle;
}

}  // namespace

void note_saving(const c10::Storage& storage) {
  if (!gpus().has_pinned_copies() || !gpus().is_pinned(storage.data())) return;
  gpus().touch_from_host(
      {.name = "torch.save or pickle",
       .accesses = {{.region = {static_cast<const char*>(storage.data()), storage.nbytes()},
                     .dtype = "uint8",
                     .shape = {static_cast<std::int64_t>(storage.nbytes())},
                     .dimensions = 1}}});
}

void watch_pinned_memory() {
  if (!is_watching.exchange(true)) at::reenableCallback(callback());
}

}  // namespace rankcheck::virtual_gpus
