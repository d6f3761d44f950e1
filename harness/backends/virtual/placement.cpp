#include "harness/backends/virtual/placement.h"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "harness/backends/virtual/devices.h"

namespace rankcheck::virtual_gpus {
namespace {

struct Parameter {
  std::string_view op;
  std::string_view name;
  bool operator==(const Parameter&) const = default;
};

/// These take a host tensor of any shape.
constexpr auto kHostTensors = std::to_array<Parameter>({
    {"aten::index", "indices"},
    {"aten::_index_put_impl_", "indices"},
    {"aten::_ctc_loss", "input_lengths"},
    {"aten::_ctc_loss", "target_lengths"},
    {"aten::_ctc_loss_backward", "input_lengths"},
    {"aten::_ctc_loss_backward", "target_lengths"},
});

/// These take a host tensor that has no dimensions, as the inputs of most pointwise operators do.
constexpr auto kHostScalars = std::to_array<Parameter>({
    {"aten::fill_", "value"},
    {"aten::masked_fill_", "value"},
    {"aten::index_fill_", "value"},
    {"aten::_index_put_impl_", "values"},
    {"aten::_fused_adam_", "lr"},
    {"aten::_fused_adamw_", "lr"},
    {"aten::_fused_sgd_", "lr"},
    {"aten::_fused_adagrad_", "lr"},
});

/// Pointwise operators that lack ATen's tag.
constexpr auto kUntaggedPointwise = std::to_array<std::string_view>(
    {"aten::eq_", "aten::ne_", "aten::ge_", "aten::le_", "aten::gt_", "aten::lt_", "aten::rsub",
     "aten::floor_divide", "aten::floor_divide_", "aten::copysign_", "aten::__irshift__",
     "aten::where"});

/// Pointwise operators whose CUDA kernels are generated with a check that makes no exception for a
/// host scalar: native_functions.yaml does not say `device_check: NoCheck` for them.
// clang-format off
constexpr auto kCheckedPointwise = std::to_array<std::string_view>({
    "aten::clamp.Tensor", "aten::clamp_.Tensor", "aten::clamp_max.Tensor",
    "aten::clamp_max_.Tensor", "aten::clamp_min.Tensor", "aten::clamp_min_.Tensor", "aten::equal",
    "aten::gcd", "aten::gcd.out", "aten::lcm", "aten::lcm.out",
    "aten::igamma", "aten::igamma_", "aten::igamma.out",
    "aten::igammac", "aten::igammac_", "aten::igammac.out",
    "aten::logaddexp", "aten::logaddexp.out", "aten::logaddexp2", "aten::logaddexp2.out",
    "aten::nextafter", "aten::nextafter_", "aten::nextafter.out",
    "aten::gelu_backward", "aten::native_dropout_backward", "aten::threshold_backward",
    "aten::logit_backward", "aten::logit_backward.grad_input",
    "aten::sigmoid_backward", "aten::sigmoid_backward.grad_input",
    "aten::silu_backward", "aten::silu_backward.grad_input",
    "aten::tanh_backward", "aten::tanh_backward.grad_input"});
// clang-format on

/// Inputs of pointwise operators that the kernel itself refuses as host scalars.
constexpr auto kDeviceScalars = std::to_array<Parameter>({
    {"aten::addcmul", "self"},
    {"aten::addcmul", "tensor1"},
    {"aten::addcmul_", "tensor1"},
});

bool contains(const auto& table, const auto& entry) {
  return std::ranges::find(table, entry) != table.end();
}

bool may_stay_on_host(const c10::OperatorHandle& op, const c10::Argument& argument,
                      const at::Tensor& tensor) {
  const Parameter parameter{.op = op.schema().name(), .name = argument.name()};
  if (contains(kHostTensors, parameter)) return true;
  if (tensor.dim() != 0 || is_written(argument)) return false;
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return true;
  if (contains(kHostScalars, parameter) || contains(kUntaggedPointwise, parameter.op)) return true;
  return op.hasTag(at::Tag::pointwise) && !contains(kDeviceScalars, parameter) &&
         !contains(kCheckedPointwise, c10::toString(op.operator_name()));
}

/// Where a value lives, or nothing if it has no say in where the call runs.
std::optional<c10::Device> device_of(const c10::OperatorHandle& op, const c10::Argument& argument,
                                     const c10::IValue& value) {
  if (value.isStorage()) return value.toStorage().device();
  if (value.isDevice()) return device(value.toDevice().index());
  if (!value.isTensor() || !value.toTensor().defined()) return std::nullopt;
  const at::Tensor& tensor = value.toTensor();
  if (tensor.is_cpu() && may_stay_on_host(op, argument, tensor)) return std::nullopt;
  return tensor.device();
}

}  // namespace

c10::Device place_call(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  std::optional<c10::Device> found;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& argument = op.schema().arguments()[i];
    const auto values = arguments[i].isList() ? arguments[i].toListRef() : arguments.slice(i, 1);
    for (const c10::IValue& value : values) {
      const std::optional<c10::Device> here = device_of(op, argument, value);
      if (!here) continue;
      TORCH_CHECK(found.value_or(*here) == *here,
                  "Expected all tensors to be on the same device, but found at least two devices, ",
                  found.value_or(*here), " and ", *here, "! (when checking argument ",
                  argument.name(), " of ", op.schema().name(), ")");
      found = here;
    }
  }
  return found ? *found : device(kCurrent);
}

}  // namespace rankcheck::virtual_gpus
