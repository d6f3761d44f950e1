#include "harness/backends/gpus.h"

#include <ATen/Context.h>
#include <ATen/DynamicLibrary.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/util/StringUtil.h>

#include <array>
#include <cstdlib>
#include <set>
#include <string>

#include "harness/backends/cuda/nccl_group.h"
#include "harness/backends/nccl_variables.h"
#include "harness/support/errors.h"

namespace rankcheck {
namespace {

constexpr const char* kNoGpu =
    "CUDA finds no GPU, or no driver that is new enough for this torch; check nvidia-smi and "
    "CUDA_VISIBLE_DEVICES, or use the backend virtual";

/// A rank calls this before it starts the threads that read the variable.
void set_variable(const std::string& name, const std::string& value) {
  setenv(name.c_str(), value.c_str(), /*replace=*/1);
}

/// The oracle's tolerance allows for the case's precision and no more, and reruns compare bit for
/// bit.
void control_arithmetic() {
  set_variable("NVIDIA_TF32_OVERRIDE", "0");
  set_variable("CUBLAS_WORKSPACE_CONFIG", ":4096:8");
  at::Context& context = at::globalContext();
  context.setAllowTF32CuBLAS(false);
  context.setAllowTF32CuDNN(false);
  context.setAllowFP16ReductionCuBLAS(false);
  context.setAllowBF16ReductionCuBLAS(false);
  context.setAllowFP16AccumulationCuBLAS(false);
  context.setBenchmarkCuDNN(false);
  context.setDeterministicCuDNN(true);
  // An operator that has no deterministic kernel is not the trainer's fault, so it only warns.
  context.setDeterministicAlgorithms(true, /*warn_only=*/true);
  // Filling would hide a trainer's reads of memory that it never wrote.
  context.setDeterministicFillUninitializedMemory(false);
}

std::map<std::string, std::string> arithmetic_facts() {
  const at::Context& context = at::globalContext();
  const auto on_if = [](bool on) { return on ? "on" : "off"; };
  constexpr auto kReduced = at::CuBLASReductionOption::AllowReducedPrecisionWithSplitK;
  return {
      {"tf32", on_if(context.allowTF32CuBLAS() || context.allowTF32CuDNN())},
      {"reduced_precision_reductions", on_if(context.allowFP16ReductionCuBLAS() == kReduced ||
                                             context.allowBF16ReductionCuBLAS() == kReduced)},
      {"deterministic_algorithms", on_if(context.deterministicAlgorithms())},
      {"cudnn_benchmark", on_if(context.benchmarkCuDNN())},
  };
}

std::string gpu_models(c10::DeviceIndex count) {
  std::set<std::string> models;
  for (c10::DeviceIndex index = 0; index < count; ++index) {
    models.emplace(std::data(at::cuda::getDeviceProperties(index)->name));
  }
  return c10::Join(", ", models);
}

/// From NVML, which comes with the driver: CUDA reports only the API level that a driver supports.
std::string driver_version() try {
  at::DynamicLibrary nvml("libnvidia-ml.so.1", nullptr, /*leak_handle=*/true);
  const auto initialise = reinterpret_cast<int (*)()>(nvml.sym("nvmlInit_v2"));
  const auto read =
      reinterpret_cast<int (*)(char*, unsigned)>(nvml.sym("nvmlSystemGetDriverVersion"));
  std::array<char, 80> version{};
  return initialise() == 0 && read(version.data(), version.size()) == 0 ? version.data()
                                                                        : "unknown";
} catch (const c10::Error&) {
  return "unknown";
}

std::string cuda_version() {
  const auto version = at::detail::getCUDAHooks().versionCUDART();
  return c10::str(version / 1000, ".", version % 1000 / 10);
}

}  // namespace

BackendStatus inspect_gpus() {
  control_arithmetic();
  const c10::DeviceIndex count = c10::cuda::device_count();
  if (count == 0) return {.absent = kNoGpu, .gpus = 0, .facts = {}};
  BackendStatus status{.absent = std::nullopt, .gpus = count, .facts = arithmetic_facts()};
  status.facts.insert({{"device_kind", "cuda"},
                       {"gpu", gpu_models(count)},
                       {"driver", driver_version()},
                       {"cuda", cuda_version()},
                       {"nccl", c10d::getNcclVersion()}});
  return status;
}

std::vector<c10::Device> open_gpus(const Seat& seat) {
  control_arithmetic();
  const int count = +c10::cuda::device_count();
  if (count == 0) throw HarnessError(kNoGpu);
  const int wanted = seat.local_processes * seat.replicas;
  if (wanted > count && !seat.share_gpus) {
    throw HarnessError(c10::str("the case needs ", wanted, " GPUs, and this machine has ", count,
                                "; --share-gpus lets ranks share them"));
  }
  for (const auto& [name, value] : nccl_variables(seat, count)) set_variable(name, value);
  at::globalContext().lazyInitDevice(c10::kCUDA);

  std::vector<c10::Device> devices;
  for (int replica = 0; replica < seat.replicas; ++replica) {
    const int index = ((seat.local_rank * seat.replicas) + replica) % count;
    devices.emplace_back(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
  }
  return devices;
}

GpuFacts describe_gpu(c10::Device gpu) {
  const cudaDeviceProp& properties = *at::cuda::getDeviceProperties(gpu.index());
  std::array<char, 32> bus_id{};
  C10_CUDA_CHECK(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), gpu.index()));
  GpuFacts facts{.model = std::data(properties.name),
                 .bus_id = bus_id.data(),
                 .memory_bytes = static_cast<std::int64_t>(properties.totalGlobalMem),
                 .peer_access = {}};
  for (int peer = 0; peer < c10::cuda::device_count(); ++peer) {
    int can_access = 0;
    // A peer that has failed is for its own rank to report.
    if (peer != gpu.index() &&
        cudaDeviceCanAccessPeer(&can_access, gpu.index(), peer) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());
    }
    if (can_access != 0) facts.peer_access.push_back(peer);
  }
  return facts;
}

}  // namespace rankcheck
