#include "harness/backends/virtual/dtypes.h"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace rankcheck::virtual_gpus {
namespace {

// clang-format off
constexpr auto kFloatsOnly = std::to_array<std::string_view>({
    "aten::mm", "aten::addmm", "aten::addmm_", "aten::_addmm_activation",
    "aten::bmm", "aten::baddbmm", "aten::baddbmm_", "aten::addbmm", "aten::addbmm_",
    "aten::addmv", "aten::addmv_", "aten::dot", "aten::vdot",
    "aten::convolution", "aten::_convolution",
    "aten::avg_pool2d", "aten::avg_pool3d",
    "aten::max_pool2d_with_indices", "aten::max_pool3d_with_indices",
    "aten::upsample_bilinear2d", "aten::_upsample_bilinear2d_aa", "aten::upsample_bicubic2d"});
// clang-format on

/// Bins in integer arithmetic, as CUDA does. Equal limits stand for the range of the values.
at::Tensor integer_histogram(const at::Tensor& values, std::int64_t bins, std::int64_t low,
                             std::int64_t high) {
  TORCH_CHECK(bins > 0, "bins must be > 0");
  if (low == high && values.numel() > 0) {
    low = values.min().item<std::int64_t>();
    high = values.max().item<std::int64_t>();
  }
  if (low == high) {
    --low;
    ++high;
  }
  TORCH_CHECK(low < high, "max must be larger than min");
  const at::Tensor counted = values.masked_select(values.ge(low).logical_and(values.le(high)));
  return counted.sub(low).mul(bins).div(high - low, "floor").clamp_max(bins - 1).bincount({}, bins);
}

}  // namespace

void check_dtypes(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  if (arguments.empty() || !arguments[0].isTensor() || !arguments[0].toTensor().defined()) return;
  const at::ScalarType dtype = arguments[0].toTensor().scalar_type();
  if (!c10::isIntegralType(dtype, /*includeBool=*/false)) return;
  const std::string& name = op.schema().name();
  if (std::ranges::find(kFloatsOnly, name) == kFloatsOnly.end()) return;
  // With nothing to compute, CUDA returns before it looks for a kernel.
  const bool is_empty = std::ranges::any_of(arguments, [](const c10::IValue& value) {
    return value.isTensor() && value.toTensor().defined() && value.toTensor().numel() == 0;
  });
  TORCH_CHECK_NOT_IMPLEMENTED(is_empty, '"', name.substr(name.rfind(':') + 1),
                              "_cuda\" not implemented for '", dtype, "'");
}

at::Tensor histogram(const at::Tensor& input, std::int64_t bins, const at::Scalar& min,
                     const at::Scalar& max) {
  if (!c10::isIntegralType(input.scalar_type(), /*includeBool=*/false)) {
    return input.histc(bins, min, max);
  }
  return integer_histogram(input.to(at::kLong), bins, min.toLong(), max.toLong())
      .to(input.scalar_type());
}

}  // namespace rankcheck::virtual_gpus
