// The few functions of CUDA's driver that torch calls itself: for contexts, and for the virtual
// memory behind `expandable_segments`.
#include <dlfcn.h>
#include <sys/mman.h>

#include "harness/backends/stand_ins/cuda.h"

namespace rankcheck::stand_ins {
namespace {

/// The start of CUmemAllocationProp.
struct AllocationProperties {
  int type, handle_types, location_type, device;
};

/// Memory that is counted against a device, and has no address until it is mapped.
struct PhysicalMemory {
  int device;
  std::size_t bytes;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names.
extern "C" {

Status cudaDeviceGetAttribute(int* value, int attribute, int device);
Status cudaDriverGetVersion(int* version);
Status rankcheck_absent_driver_function();

Status cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long /*flags*/,
                               int* outcome) {
  static void* const library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = ::dlsym(library, name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(&rankcheck_absent_driver_function);
  if (outcome != nullptr) *outcome = 0;
  return Status::success;
}

Status cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                        unsigned long long flags, int* outcome) {
  return cudaGetDriverEntryPoint(name, function, flags, outcome);
}

Status cuInit(unsigned /*flags*/) {
  return call([](Machine& /*machine*/, Lock& /*lock*/) {});
}

Status cuDriverGetVersion(int* version) { return cudaDriverGetVersion(version); }

Status cuGetErrorString(Status /*status*/, const char** text) {
  *text = "an error of the virtual GPUs";
  return Status::success;
}

Status cuLogsRegisterCallback() { return Status::success; }
Status cuLogsUnregisterCallback() { return Status::success; }

Status cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return Status::success;
}

Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  return cudaDeviceGetAttribute(value, attribute, device);
}

// Every device has its context from the start.

Status cuDevicePrimaryCtxGetState(int /*device*/, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = Machine::instance().devices.is_usable() ? 1 : 0;
  return Status::success;
}

Status cuCtxGetCurrent(void** context) {
  *context = &Machine::instance();
  return Status::success;
}

Status cuDevicePrimaryCtxRetain(void** context) { return cuCtxGetCurrent(context); }
Status cuCtxSetCurrent(void* /*context*/) { return Status::success; }

// Virtual memory.

Status cuMemGetAllocationGranularity(std::size_t* bytes) {
  *bytes = std::size_t{2} << 20;
  return Status::success;
}

Status cuMemAddressReserve(void** start, std::size_t bytes) {
  *start = ::mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return *start == MAP_FAILED ? Status::out_of_memory : Status::success;
}

Status cuMemAddressFree(void* start, std::size_t bytes) {
  return ::munmap(start, bytes) == 0 ? Status::success : Status::invalid_value;
}

Status cuMemCreate(PhysicalMemory** memory, std::size_t bytes, const AllocationProperties* wanted) {
  Machine& machine = Machine::instance();
  Lock lock = machine.lock();
  if (!machine.memory.take(wanted->device, bytes)) return Status::out_of_memory;
  *memory = new PhysicalMemory{wanted->device, bytes};
  report_new_peak(machine, lock, wanted->device);
  return Status::success;
}

Status cuMemRelease(PhysicalMemory* memory) {
  return call([&](Machine& machine, Lock& /*lock*/) {
    machine.memory.give_back(memory->device, memory->bytes);
    delete memory;
  });
}

Status cuMemMap(void* start, std::size_t bytes, std::size_t /*offset*/,
                const PhysicalMemory* memory) {
  if (::mprotect(start, bytes, PROT_READ | PROT_WRITE) != 0) return Status::out_of_memory;
  return call([&](Machine& machine, Lock& /*lock*/) {
    machine.memory.label(start, bytes, memory->device);
  });
}

Status cuMemSetAccess() { return Status::success; }

Status cuMemUnmap(void* start, std::size_t bytes) {
  ::madvise(start, bytes, MADV_DONTNEED);
  return call([&](Machine& machine, Lock& /*lock*/) { machine.memory.unlabel(start, bytes); });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace rankcheck::stand_ins
