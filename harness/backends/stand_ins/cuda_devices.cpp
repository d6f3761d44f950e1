// The CUDA runtime's functions for devices. A virtual GPU describes itself as one of compute
// capability 8.0, the first to have bfloat16.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <utility>

#include "harness/backends/stand_ins/cuda.h"

namespace rankcheck::stand_ins {
namespace {

constexpr int kMajor = 8;
constexpr int kMultiprocessors = 108;

/// CUDA's own, since programs look for them.
struct StatusText {
  Status status;
  const char* name;
  const char* words;
};

constexpr auto kStatusTexts = std::to_array<StatusText>({
    {Status::success, "cudaSuccess", "no error"},
    {Status::invalid_value, "cudaErrorInvalidValue", "invalid argument"},
    {Status::out_of_memory, "cudaErrorMemoryAllocation", "out of memory"},
    {Status::not_initialized, "cudaErrorInitializationError", "initialization error"},
    {Status::no_device, "cudaErrorNoDevice", "no CUDA-capable device is detected"},
    {Status::invalid_device, "cudaErrorInvalidDevice", "invalid device ordinal"},
    {Status::not_ready, "cudaErrorNotReady", "device not ready"},
    {Status::failed_kernel, "cudaErrorAssert", "device-side assert triggered"},
    {Status::not_while_capturing, "cudaErrorStreamCaptureUnsupported",
     "operation not permitted when stream is capturing"},
    {Status::unjoined_capture, "cudaErrorStreamCaptureUnjoined",
     "capturing stream has unjoined work"},
    {Status::lost_peer, "cudaErrorUnknown", "the remote process of an NCCL call has exited"},
    {Status::not_supported, "cudaErrorNotSupported", "operation not supported"},
});

const StatusText& text_of(Status status) {
  const auto* const found = std::ranges::find(kStatusTexts, status, &StatusText::status);
  return found == kStatusTexts.end() ? kStatusTexts.back() : *found;
}

/// Where cudaDeviceProp has the fields that differ between CUDA 12 and 13, in bytes.
struct PropertyOffsets {
  std::size_t size, major, multiprocessors, bus, cache, threads, shared, registers, shared_opt_in;
};

constexpr PropertyOffsets kCuda12 = {1032, 360, 388, 584, 616, 624, 640, 648, 696};
constexpr PropertyOffsets kCuda13 = {1008, 360, 384, 568, 596, 604, 624, 632, 672};

Status describe_device(char* properties, int device, const PropertyOffsets& at) {
  return call([&](Machine& machine, Lock& /*lock*/) {
    if (!machine.devices.exists(device)) return Status::invalid_device;
    const auto set = [&](std::size_t offset, const auto& value) {
      std::memcpy(properties + offset, &value, sizeof value);
    };
    std::memset(properties, 0, at.size);
    set(0, "Virtual GPU");
    set(256, machine.devices.number_of(device) + 1);  // uuid
    set(288, machine.memory.capacity());              // totalGlobalMem
    set(296, std::size_t{48} << 10);                  // sharedMemPerBlock
    set(304, std::array{65536, 32});                  // regsPerBlock, warpSize
    // maxThreadsPerBlock, maxThreadsDim, maxGridSize
    set(320, std::array{1024, 1024, 1024, 64, 2147483647, 65535, 65535});
    set(at.major, kMajor);
    set(at.multiprocessors, kMultiprocessors);
    set(at.bus, machine.devices.number_of(device));
    set(at.cache, 40 << 20);
    set(at.threads, 2048);
    set(at.shared, std::size_t{164} << 10);
    set(at.registers, 65536);
    set(at.shared_opt_in, std::size_t{163} << 10);
    return Status::success;
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names.
extern "C" {

Status cudaGetLastError() { return std::exchange(last_status(), Status::success); }
Status cudaPeekAtLastError() { return last_status(); }

const char* cudaGetErrorName(Status status) { return text_of(status).name; }
const char* cudaGetErrorString(Status status) { return text_of(status).words; }

Status cudaDriverGetVersion(int* version) {
  *version = 13090;  // No older than any runtime that torch is built with.
  return Status::success;
}

Status cudaGetDeviceCount(int* count) {
  *count = 0;
  return call([&](Machine& machine, Lock& /*lock*/) { *count = machine.devices.count(); });
}

Status cudaGetDevice(int* device) {
  return call([&](Machine& /*machine*/, Lock& /*lock*/) { *device = Devices::current(); });
}

Status cudaSetDevice(int device) {
  return call([&](Machine& machine, Lock& /*lock*/) {
    if (!machine.devices.exists(device)) return Status::invalid_device;
    Devices::current() = device;
    return Status::success;
  });
}

Status cudaGetDeviceProperties(char* properties, int device) {
  return describe_device(properties, device, kCuda13);
}

Status cudaGetDeviceProperties_v2(char* properties, int device) {
  return describe_device(properties, device, kCuda12);
}

Status cudaDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  constexpr int kMultiprocessorCount = 16;
  constexpr int kComputeCapabilityMajor = 75;
  *value = attribute == kMultiprocessorCount      ? kMultiprocessors
           : attribute == kComputeCapabilityMajor ? kMajor
                                                  : 0;
  return Status::success;
}

Status cudaDeviceGetPCIBusId(char* id, int size, int device) {
  return call([&](Machine& machine, Lock& /*lock*/) {
    if (!machine.devices.exists(device)) return Status::invalid_device;
    std::snprintf(id, size, "0000:%02x:00.0", machine.devices.number_of(device));
    return Status::success;
  });
}

Status cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  *can = device != peer ? 1 : 0;
  return Status::success;
}

Status cudaDeviceEnablePeerAccess(int /*peer*/, unsigned /*flags*/) { return Status::success; }

Status cudaDeviceSynchronize() {
  return call([](Machine& machine, Lock& lock) {
    if (machine.streams.is_capturing(Devices::current())) return Status::not_while_capturing;
    machine.synchronize_device(lock, Devices::current());
    return after_waiting(machine);
  });
}

Status cudaProfilerStart() { return Status::success; }
Status cudaProfilerStop() { return Status::success; }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace rankcheck::stand_ins
