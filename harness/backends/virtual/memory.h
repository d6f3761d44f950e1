// The virtual GPUs' memory: the host's, labelled with a device and counted against it.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

#include <cstddef>

namespace rankcheck::virtual_gpus {

/// Allocates on the current device. The poser's counts live bytes, and enforces no limit.
c10::Allocator& device_allocator();

/// Turns `bytes` of host memory into memory of `device`. The poser need not copy them.
c10::DataPtr move_to_device(c10::DataPtr host, std::size_t bytes, c10::Device device);

void resize_storage(const c10::Storage& storage, std::size_t bytes);

/// Ordinary host memory that is remembered, since the Reducer relies on `Tensor::is_pinned`.
c10::Allocator& pinned_allocator();
bool is_pinned(const void* data);

}  // namespace rankcheck::virtual_gpus
