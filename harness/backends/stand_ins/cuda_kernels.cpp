// Compiled GPU code cannot run. Each attempt is reported by name, as not every caller looks at the
// error. That includes code that goes straight to the driver: Triton, cuBLAS, and any library that
// has the runtime linked into it.
#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>

#include "harness/backends/stand_ins/cuda.h"

namespace rankcheck::stand_ins {
namespace {

struct KernelNames {
  std::mutex mutex;
  std::unordered_map<const void*, const char*> by_handle;
};

KernelNames& kernel_names() {
  static KernelNames& names = *new KernelNames;
  return names;
}

/// Without its parameters and its template's.
std::string short_name(const char* symbol) {
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  std::string name = plain ? plain.get() : symbol;
  for (const std::string_view noise : {"(anonymous namespace)::", "void "}) {
    for (std::size_t at = 0; (at = name.find(noise)) != std::string::npos;) {
      name.erase(at, noise.size());
    }
  }
  return name.substr(0, name.find_first_of("<("));
}

std::string file_of(const Dl_info& place) {
  return std::filesystem::path(place.dli_fname).filename();
}

Status refuse_kernel(const void* handle, StreamHandle stream) {
  std::unique_lock lock(kernel_names().mutex);
  const char* const symbol = kernel_names().by_handle[handle];
  lock.unlock();
  const std::string name = symbol == nullptr ? "with no name" : short_name(symbol);
  if (name.ends_with("::spin_kernel")) {  // `torch.cuda._sleep`, with which tests provoke races.
    Machine::instance().submit(stream, {.name = "spin_kernel"}, nullptr);
    return Status::success;
  }
  Dl_info place{};
  return refuse("the compiled GPU kernel " + name +
                (::dladdr(handle, &place) != 0 ? " of " + file_of(place) : ""));
}

/// Names the library that has called, and the function by which the program has entered it.
Status refuse_caller() {
  std::array<void*, 48> returns{};
  const int depth = ::backtrace(returns.data(), returns.size());
  Dl_info own{};
  ::dladdr(reinterpret_cast<void*>(&rankcheck_stand_ins), &own);
  Dl_info entry{};
  for (void* const address : std::span(returns).first(depth)) {
    Dl_info place{};
    if (::dladdr(address, &place) == 0 || place.dli_fbase == own.dli_fbase) continue;
    const bool is_same = entry.dli_fbase == nullptr || place.dli_fbase == entry.dli_fbase;
    if (is_same) entry = place;
    if (!is_same && !file_of(place).starts_with("libc.")) break;  // It may be in `pthread_once`.
  }
  if (entry.dli_fbase == nullptr) return refuse("a call of CUDA's driver");
  const std::string function =
      entry.dli_sname == nullptr ? "" : short_name(entry.dli_sname) + " of ";
  return refuse(function + file_of(entry) + ", which needs CUDA's driver");
}

struct Dimensions {
  unsigned x, y, z;
};

struct LaunchConfiguration {
  Dimensions grid, block;
  std::size_t shared_bytes;
  StreamHandle stream;
};

LaunchConfiguration& next_launch() {
  thread_local LaunchConfiguration configuration;
  return configuration;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): these are CUDA's names.
extern "C" {

// The code that nvcc generates calls these as a library loads, and for each <<<...>>>.

void** __cudaRegisterFatBinary(void** binary) { return binary; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}
void __cudaRegisterManagedVar() {}

void __cudaRegisterFunction(void** /*binary*/, const void* handle, char* /*function*/,
                            const char* name) {
  const std::scoped_lock lock(kernel_names().mutex);
  kernel_names().by_handle[handle] = name;
}

unsigned __cudaPushCallConfiguration(Dimensions grid, Dimensions block, std::size_t shared_bytes,
                                     StreamHandle stream) {
  next_launch() = {grid, block, shared_bytes, stream};
  return 0;
}

Status __cudaPopCallConfiguration(Dimensions* grid, Dimensions* block, std::size_t* shared_bytes,
                                  StreamHandle* stream) {
  *grid = next_launch().grid;
  *block = next_launch().block;
  *shared_bytes = next_launch().shared_bytes;
  *stream = next_launch().stream;
  return Status::success;
}

Status __cudaGetKernel(const void** kernel, const void* handle) {
  *kernel = handle;
  return Status::success;
}

Status cudaLaunchKernel(const void* handle, Dimensions /*grid*/, Dimensions /*block*/,
                        void** /*arguments*/, std::size_t /*shared_bytes*/, StreamHandle stream) {
  return refuse_kernel(handle, stream);
}

Status __cudaLaunchKernel(const void* handle, Dimensions /*grid*/, Dimensions /*block*/,
                          void** /*arguments*/, std::size_t /*shared_bytes*/, StreamHandle stream) {
  return refuse_kernel(handle, stream);
}

Status cudaLaunchKernelExC(const LaunchConfiguration* configuration, const void* handle) {
  return refuse_kernel(handle, configuration->stream);
}

// These come just before a launch.

Status cudaLaunchCooperativeKernel(const void* handle) { return refuse_kernel(handle, nullptr); }
Status cudaFuncSetAttribute(const void* handle) { return refuse_kernel(handle, nullptr); }

Status cudaFuncGetAttributes(void* /*attributes*/, const void* handle) {
  return refuse_kernel(handle, nullptr);
}

Status cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* /*blocks*/, const void* handle) {
  return refuse_kernel(handle, nullptr);
}

// All of NVIDIA's libraries reach the driver through these, and compilers load their code so.

Status cuGetProcAddress() { return refuse_caller(); }
Status cuGetProcAddress_v2() { return refuse_caller(); }
Status cuGetExportTable() { return refuse_caller(); }
Status cuModuleLoad() { return refuse_caller(); }
Status cuModuleLoadData() { return refuse_caller(); }
Status cuModuleLoadDataEx() { return refuse_caller(); }
Status cuLibraryLoadData() { return refuse_caller(); }
Status cuLinkCreate_v2() { return refuse_caller(); }
Status cuLaunchKernel() { return refuse_caller(); }
Status cuLaunchKernelEx() { return refuse_caller(); }

/// What torch gets for a function of the driver's that has no stand-in.
Status rankcheck_absent_driver_function() { return refuse_caller(); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

}  // namespace rankcheck::stand_ins
