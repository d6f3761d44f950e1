#include "harness/backends/virtual/twins.h"

#include <ATen/SparseTensorImpl.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <utility>

#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/memory.h"
#include "harness/backends/virtual/unsupported.h"

namespace rankcheck::virtual_gpus {
namespace {

/// A host pointer to the bytes of `owner`, which it keeps alive.
c10::DataPtr borrow(c10::Storage owner) {
  void* data = owner.data_ptr().get();
  const auto release = [](void* impl) {
    c10::raw::intrusive_ptr::decref(static_cast<c10::StorageImpl*>(impl));
  };
  return {data, owner.unsafeReleaseStorageImpl(), release, c10::kCPU};
}

bool same_geometry(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && a.strides() == b.strides() &&
         a.storage_offset() == b.storage_offset();
}

void copy_geometry(const at::Tensor& to, const at::Tensor& from) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(),
                                                  from.storage_offset());
}

at::SparseTensorImpl& sparse_impl(const at::Tensor& tensor) {
  return dynamic_cast<at::SparseTensorImpl&>(*tensor.unsafeGetTensorImpl());
}

void require_plain(const at::Tensor& tensor) {
  if (tensor.is_nested()) unsupported("nested tensors");
  if (tensor.is_quantized()) unsupported("quantized tensors");
  if (tensor.layout() != at::kStrided && tensor.layout() != at::kSparse) {
    unsupported(c10::str("the layout ", tensor.layout()));
  }
}

}  // namespace

c10::Storage Twins::of(const c10::Storage& storage) {
  for (const auto& [device, host] : storages_) {
    if (storage.is_alias_of(device)) return host;
    if (storage.is_alias_of(host)) return device;
  }
  const std::size_t bytes = storage.nbytes();
  if (storage.device().is_cpu()) {
    c10::Storage device({}, bytes, move_to_device(borrow(storage), bytes, device_),
                        &device_allocator(), storage.resizable());
    storages_.push_back({.device = device, .host = storage});
    return device;
  }
  c10::Storage host({}, bytes, borrow(storage), c10::GetCPUAllocator(), storage.resizable());
  storages_.push_back({.device = storage, .host = host});
  return host;
}

at::Tensor Twins::of(const at::Tensor& tensor) {
  for (const auto& [device, host] : tensors_) {
    if (tensor.is_same(device)) return host;
    if (tensor.is_same(host)) return device;
  }
  at::Tensor twin = make_twin(tensor);
  tensors_.push_back(tensor.is_cpu() ? Pair<at::Tensor>{.device = twin, .host = tensor}
                                     : Pair<at::Tensor>{.device = tensor, .host = twin});
  return twin;
}

at::Tensor Twins::make_twin(const at::Tensor& tensor) {
  require_plain(tensor);
  const c10::Device side = tensor.is_cpu() ? device_ : c10::Device(c10::kCPU);
  c10::DispatchKeySet keys(dispatch_key(side, tensor.layout()));
  if (tensor.is_sparse()) {
    const c10::DeviceGuard guard(side);
    at::Tensor twin = at::detail::make_tensor<at::SparseTensorImpl>(keys, tensor.dtype());
    assign_sparse(twin, tensor);
    return twin;
  }
  // A zero tensor has no bytes, and only this key keeps kernels from reading them.
  if (tensor._is_zerotensor()) keys = keys.add(c10::DispatchKey::ZeroTensor);
  at::Tensor twin =
      at::detail::make_tensor<c10::TensorImpl>(of(tensor.storage()), keys, tensor.dtype());
  copy_geometry(twin, tensor);
  twin._set_conj(tensor.is_conj());
  twin._set_neg(tensor.is_neg());
  return twin;
}

void Twins::assign_sparse(const at::Tensor& to, const at::Tensor& from) {
  const at::SparseTensorImpl& source = sparse_impl(from);
  at::SparseTensorImpl& target = sparse_impl(to);
  target.raw_resize_(source.sparse_dim(), source.dense_dim(), from.sizes());
  target.set_indices_and_values_unsafe(of(source.indices()), of(source.values()));
  target.set_coalesced(source.coalesced());
}

void Twins::adopt_reallocations() {
  for (const auto& [device, host] : storages_) {
    if (host.data() == device.data()) continue;
    c10::DataPtr fresh = host.set_data_ptr({nullptr, c10::kCPU});
    device.set_data_ptr_noswap(move_to_device(std::move(fresh), host.nbytes(), device.device()));
    device.set_nbytes(host.nbytes());
    host.set_data_ptr_noswap(borrow(device));
  }
}

void Twins::follow_twin(const at::Tensor& tensor) {
  const at::Tensor host = of(tensor);
  if (tensor.is_sparse()) {
    assign_sparse(tensor, host);
    return;
  }
  if (c10::Storage storage = of(host.storage()); !storage.is_alias_of(tensor.storage())) {
    tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  }
  if (!same_geometry(tensor, host)) copy_geometry(tensor, host);
}

at::Tensor on_host(const at::Tensor& tensor) {
  return tensor.is_cuda() ? Twins(tensor.device()).of(tensor) : tensor;
}

}  // namespace rankcheck::virtual_gpus
