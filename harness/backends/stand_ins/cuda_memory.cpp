// The CUDA runtime's functions for memory.
#include <cstring>

#include "harness/backends/stand_ins/cuda.h"

namespace rankcheck::stand_ins {
namespace {

/// The start of cudaPointerAttributes.
struct PointerAttributes {
  enum class Type : int { unregistered, host, device };

  Type type;
  int device;
  const void* device_pointer;
  const void* host_pointer;
};

Status allocate_on(int device, void** data, std::size_t bytes) {
  *data = nullptr;
  return call([&](Machine& machine, Lock& lock) {
    if (bytes == 0) return Status::success;
    *data = machine.memory.allocate(device, bytes);
    if (*data == nullptr) return Status::out_of_memory;
    if (device != Memory::kPinned) report_new_peak(machine, lock, device);
    return Status::success;
  });
}

/// Runs `change` in the stream's turn. Pageable memory takes no part in races, and may be gone once
/// the call has returned, so the host waits for a change that touches any.
Status change_memory(std::string_view name, StreamHandle stream, const void* from, void* to,
                     std::size_t bytes, const std::function<void()>& change) {
  Work work{.name = name};
  bool is_pageable = false;
  const Status status = call([&](Machine& machine, Lock& /*lock*/) {
    for (const void* data : {from, static_cast<const void*>(to)}) {
      const bool is_known = machine.memory.device_of(data).has_value();
      is_pageable |= data != nullptr && !is_known;
      if (!is_known) continue;
      work.accesses.push_back({.region = {static_cast<const char*>(data), bytes},
                               .writes = data == to,
                               .dtype = "uint8",
                               .shape = {static_cast<std::int64_t>(bytes)},
                               .dimensions = 1});
    }
  });
  if (status != Status::success || bytes == 0) return status;
  Machine& machine = Machine::instance();
  machine.submit(stream, std::move(work), nullptr);
  if (is_pageable) machine.wait_until_idle(stream);
  machine.wait_for_turn(stream) == Turn::now ? change() : machine.submit(stream, {name}, change);
  return Status::success;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names.
extern "C" {

Status cudaStreamSynchronize(StreamHandle handle);

Status cudaMalloc(void** data, std::size_t bytes) {
  return allocate_on(Devices::current(), data, bytes);
}

Status cudaMallocHost(void** data, std::size_t bytes) {
  return allocate_on(Memory::kPinned, data, bytes);
}

Status cudaHostAlloc(void** data, std::size_t bytes, unsigned /*flags*/) {
  return cudaMallocHost(data, bytes);
}

Status cudaFree(void* data) {
  return call([&](Machine& machine, Lock& lock) {
    const std::optional<int> owner = machine.memory.device_of(data);
    for (int device = 0; owner && device < machine.devices.count(); ++device) {
      if (owner == device || owner == Memory::kPinned) machine.synchronize_device(lock, device);
    }
    return data == nullptr || machine.memory.free(data) ? Status::success : Status::invalid_value;
  });
}

Status cudaFreeHost(void* data) { return cudaFree(data); }

Status cudaHostRegister(void* data, std::size_t bytes, unsigned /*flags*/) {
  return call([&](Machine& machine, Lock& /*lock*/) {
    machine.memory.label(data, bytes, Memory::kPinned);
  });
}

Status cudaHostUnregister(void* data) {
  return call([&](Machine& machine, Lock& /*lock*/) { machine.memory.unlabel(data, 1); });
}

Status cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return call([&](Machine& machine, Lock& /*lock*/) {
    *total = machine.memory.capacity();
    *free = *total - machine.memory.used(Devices::current());
  });
}

Status cudaPointerGetAttributes(PointerAttributes* attributes, const void* data) {
  using Type = PointerAttributes::Type;
  return call([&](Machine& machine, Lock& /*lock*/) {
    const std::optional<int> device = machine.memory.device_of(data);
    *attributes = !device                     ? PointerAttributes{Type::unregistered, -2, {}, data}
                  : device == Memory::kPinned ? PointerAttributes{Type::host, 0, data, data}
                                              : PointerAttributes{Type::device, *device, data, {}};
  });
}

Status cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, int /*kind*/,
                       StreamHandle stream) {
  return change_memory("cudaMemcpyAsync", stream, from, to, bytes,
                       [=] { std::memmove(to, from, bytes); });
}

Status cudaMemcpyPeerAsync(void* to, int /*to_device*/, const void* from, int /*from_device*/,
                           std::size_t bytes, StreamHandle stream) {
  return cudaMemcpyAsync(to, from, bytes, 0, stream);
}

Status cudaMemcpy(void* to, const void* from, std::size_t bytes, int kind) {
  const Status status = cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return status == Status::success ? cudaStreamSynchronize(nullptr) : status;
}

Status cudaMemsetAsync(void* data, int value, std::size_t bytes, StreamHandle stream) {
  return change_memory("cudaMemsetAsync", stream, nullptr, data, bytes,
                       [=] { std::memset(data, value, bytes); });
}

Status cudaMemset(void* data, int value, std::size_t bytes) {
  return cudaMemsetAsync(data, value, bytes, nullptr);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace rankcheck::stand_ins
