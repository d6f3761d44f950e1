#include "harness/backends/virtual/on_stand_ins/accesses.h"

#include <ATen/SparseTensorImpl.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <string>

namespace rankcheck::virtual_gpus {
namespace {

using stand_ins::Region;

std::string_view dtype_name(at::ScalarType dtype) {
  thread_local std::array<const std::string*, at::NumScalarTypes> names{};
  const std::string*& name = names.at(static_cast<std::size_t>(dtype));
  if (name == nullptr) name = new std::string(c10::getDtypeNames(dtype).first);  // It outlives us.
  return *name;
}

char* first_byte(const at::Tensor& tensor) {
  return static_cast<char*>(tensor.storage().data_ptr().get()) +
         (tensor.storage_offset() * tensor.element_size());
}

Region region_of(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense()) return {first_byte(tensor), tensor.nbytes()};
  Region region{first_byte(tensor), tensor.itemsize()};
  for (std::int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.size(axis) == 1) continue;
    region.strides.push_back({static_cast<std::size_t>(tensor.size(axis)),
                              static_cast<std::size_t>(tensor.stride(axis)) * tensor.itemsize()});
  }
  std::ranges::sort(region.strides, std::greater(), &Region::Stride::bytes);
  while (!region.strides.empty() && region.strides.back().bytes <= region.run_bytes) {
    region.run_bytes += (region.strides.back().count - 1) * region.strides.back().bytes;
    region.strides.pop_back();
  }
  return region;
}

}  // namespace

void add_access(stand_ins::Work& work, const at::Tensor& tensor, bool writes) {
  if (tensor.is_sparse()) {
    const auto& parts = dynamic_cast<at::SparseTensorImpl&>(*tensor.unsafeGetTensorImpl());
    add_access(work, parts.indices(), writes);
    add_access(work, parts.values(), writes);
    return;
  }
  if (!tensor.has_storage() || tensor.storage().nbytes() == 0 || tensor.numel() == 0) return;
  stand_ins::Access access{
      .region = region_of(tensor), .writes = writes, .dtype = dtype_name(tensor.scalar_type())};
  access.dimensions = std::min(access.shape.size(), tensor.sizes().size());
  std::copy_n(tensor.sizes().begin(), access.dimensions, access.shape.begin());
  work.accesses.push_back(std::move(access));
}

c10::Stream current_stream(c10::Device device) {
  return c10::impl::getDeviceGuardImpl(c10::kCUDA)->getStream(device);
}

at::Tensor unowned_view(const at::Tensor& tensor) {
  const at::Tensor view = at::from_blob(first_byte(tensor), tensor.sizes(), tensor.strides(),
                                        at::dtype(tensor.dtype()));
  view._set_conj(tensor.is_conj());
  view._set_neg(tensor.is_neg());
  return view;
}

}  // namespace rankcheck::virtual_gpus
