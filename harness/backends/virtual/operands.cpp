#include "harness/backends/virtual/operands.h"

#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/view_as_real.h>

#include <string>
#include <torch/csrc/distributed/c10d/Utils.hpp>

#include "harness/backends/torch_release.h"
#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/twins.h"
#include "harness/backends/virtual/unsupported.h"

namespace rankcheck::virtual_gpus {
namespace {

using at::Tensor;
using c10d::ReduceOp;

bool nccl_has(at::ScalarType dtype) {
  switch (dtype) {
    case at::kBool:
    case at::kByte:
    case at::kChar:
    case at::kInt:
    case at::kLong:
    case at::kHalf:
    case at::kBFloat16:
    case at::kFloat:
    case at::kDouble:
      return true;
    default:
      return c10::isFloat8Type(dtype);
  }
}

void check_dtype(at::ScalarType dtype) {
  // Whether NCCL takes these depends on torch's version, so neither answer would be fair.
  if (dtype == at::kUInt64 || dtype == at::kFloat4_e2m1fn_x2) {
    unsupported(c10::str("collectives on ", dtype));
  }
  TORCH_CHECK_TYPE(nccl_has(dtype),
                   "Input tensor data type is not supported for NCCL process group: ", dtype);
}

/// Gloo reduces neither bool nor 8-bit floats as NCCL does.
at::ScalarType gloo_dtype_for(at::ScalarType dtype) {
  check_dtype(dtype);
  if (dtype == at::kBool) return at::kByte;
  if (!c10::isFloat8Type(dtype)) return dtype;
  TORCH_CHECK(dtype == at::kFloat8_e4m3fn || dtype == at::kFloat8_e5m2,
              "Unsupported Float8 type for NCCL reduction");
  return at::kFloat;
}

Tensor premultiplier(const ReduceOp& op, at::ScalarType dtype) {
  TORCH_CHECK_TYPE(at::isFloatingType(dtype) && !c10::isFloat8Type(dtype),
                   "PreMulSum Data type must be half, float, bfloat16 or double");
  const auto& given = dynamic_cast<const c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
  // Before 2.14, torch passes a 4-byte float for bfloat16, and NCCL reads the first two bytes.
  if constexpr (RANKCHECK_TORCH_RELEASE < 214) {
    if (dtype == at::kBFloat16) {
      const Tensor factor = given.tensor_factor.defined()
                                ? on_host(given.tensor_factor)
                                : at::scalar_tensor(given.double_factor, at::kFloat);
      TORCH_CHECK(factor.scalar_type() == at::kFloat, "expected scalar type Float but found ",
                  factor.scalar_type());
      return factor.reshape({1}).view(at::kBFloat16)[0];
    }
  }
  return given.tensor_factor.defined() ? on_host(given.tensor_factor).reshape({})
                                       : at::scalar_tensor(given.double_factor, dtype);
}

}  // namespace

const Tensor& only_tensor(const Tensors& tensors) {
  TORCH_CHECK(tensors.size() == 1, "Expecting one tensor only but got multiple.");
  return tensors.front();
}

void check_on_device(const Tensor& tensor) {
  TORCH_CHECK_VALUE(tensor.is_cuda() && !tensor.is_sparse(), "Tensors must be CUDA and dense");
}

void check_contiguous(const Tensor& tensor) {
  check_on_device(tensor);
  TORCH_CHECK_VALUE(tensor.is_contiguous(tensor.suggest_memory_format()),
                    "Tensors must be contiguous");
}

void check_transferable(const Tensor& tensor) {
  check_on_device(tensor);
  if (tensor.is_contiguous(tensor.suggest_memory_format())) return;
  TORCH_CHECK_VALUE(tensor.is_non_overlapping_and_dense(),
                    "Tensors for P2P must be non-overlapping and dense");
  TORCH_WARN_ONCE(
      "Detected non-contiguous tensor in P2P operations. The sender's and the receiver's tensors "
      "must have the same memory layout.");
}

void check_coalescible(const Tensors& tensors) {
  TORCH_CHECK_VALUE(!tensors.empty(), "Tensor list must be nonempty");
  for (const Tensor& tensor : tensors) {
    check_on_device(tensor);
    TORCH_CHECK_TYPE(tensor.dtype() == tensors[0].dtype(), "Tensors must have identical type");
    TORCH_CHECK_VALUE(tensor.is_non_overlapping_and_dense(),
                      "Tensors must be non-overlapping and dense");
    TORCH_CHECK_VALUE(tensor.device() == tensors[0].device(),
                      "Expected list of tensors on the same device");
  }
}

Tensors check_root_list(const char* collective, const std::vector<Tensors>& lists,
                        const Tensor& own, std::int64_t root, int rank, int size) {
  const auto refuse = [&](const std::string& why) {
    TORCH_CHECK_VALUE(false, "ProcessGroupNCCL::", collective, ": ", why);
  };
  c10d::assertRootRank(refuse, root, size);
  if (rank != root) {
    if (!lists.empty()) refuse("requires an empty list on non-root");
    return {};
  }
  if (lists.size() != 1 || std::ssize(lists[0]) != size) {
    refuse(
        c10::str("the root's list size should be ", size, ", same as size of the process group."));
  }
  c10d::assertTypeAndSizesMatch(refuse, lists[0], own.options(), own.sizes());
  return lists[0];
}

Tensor as_real(const Tensor& tensor, const ReduceOp& op) {
  if (!tensor.is_complex()) return tensor;
  TORCH_CHECK(c10d::isComplexViewAsRealAllowed(op),
              "NCCL does not support this reduction on complex tensors");
  return at::view_as_real(tensor);
}

Tensor elements_of(const Tensor& tensor) {
  check_on_device(tensor);
  check_dtype(tensor.scalar_type());
  return on_host(tensor).as_strided({tensor.numel()}, {1});
}

Tensor bytes_of(const Tensor& tensor) { return elements_of(tensor).view(at::kByte); }

Tensor first_bytes(const Tensor& bytes, std::int64_t count) {
  TORCH_CHECK_VALUE(count <= bytes.numel(), "NCCL would overrun a buffer: the collective needs ",
                    count, " bytes, and it has ", bytes.numel());
  return bytes.narrow(0, 0, count);
}

Reduction::Reduction(const ReduceOp& op, at::ScalarType dtype, int ranks)
    : gloo_dtype_(gloo_dtype_for(dtype)) {
  switch (op.op_) {
    case ReduceOp::SUM:
      if (dtype == at::kBool) gloo_op_ = ReduceOp::MAX;
      return;
    case ReduceOp::AVG:
      TORCH_CHECK_TYPE(dtype != at::kBool, "Cannot use ReduceOp.AVG with boolean inputs");
      // Floats are scaled first, so a mean does not overflow where their sum would.
      if (at::isFloatingType(dtype)) {
        factor_ = at::scalar_tensor(1.0 / ranks, gloo_dtype_);
      } else {
        divisor_ = ranks;
      }
      return;
    case ReduceOp::PREMUL_SUM:
      factor_ = premultiplier(op, dtype);
      return;
    case ReduceOp::BAND:
      C10_THROW_ERROR(ValueError, "Cannot use ReduceOp.BAND with NCCL");
    case ReduceOp::BOR:
      C10_THROW_ERROR(ValueError, "Cannot use ReduceOp.BOR with NCCL");
    case ReduceOp::BXOR:
      C10_THROW_ERROR(ValueError, "Cannot use ReduceOp.BXOR with NCCL");
    default:
      gloo_op_ = op.op_;
  }
}

Tensor Reduction::prepare(const Tensor& elements) const {
  const Tensor contribution = elements.to(gloo_dtype_);
  return factor_.defined() ? contribution.mul(factor_) : contribution;
}

void Reduction::finish(const Tensor& reduced, const Tensor& elements) const {
  elements.copy_(divisor_ == 1 ? reduced : reduced.div(divisor_, "trunc"));
}

}  // namespace rankcheck::virtual_gpus
