#include "harness/backends/virtual/install.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <caffe2/core/common.h>

#include <memory>
#include <optional>

#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/forks.h"
#include "harness/backends/virtual/generators.h"
#include "harness/backends/virtual/group.h"
#include "harness/backends/virtual/kernels.h"
#include "harness/backends/virtual/memory.h"

namespace rankcheck::virtual_gpus {
namespace {

/// How ATen reaches an accelerator's runtime.
template <class Interface>
struct Hooks : Interface {
  void init() const override {}
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return true; }
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override {
    return !is_in_bad_fork();
  }
  [[nodiscard]] c10::DeviceIndex deviceCount() const override { return device_count(); }
  [[nodiscard]] c10::DeviceIndex getCurrentDevice() const override {
    return device(kCurrent).index();
  }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override {
    return &pinned_allocator();
  }
  [[nodiscard]] const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(device(index));
  }
  [[nodiscard]] at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return new_generator(device(index));
  }
};

struct VgpuHooks final : Hooks<at::PrivateUse1HooksInterface> {
  void resizePrivateUse1Bytes(const c10::Storage& storage, std::size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

struct CudaHooks final : Hooks<at::CUDAHooksInterface> {
  [[nodiscard]] bool hasCUDA() const override { return true; }
  [[nodiscard]] int getNumGPUs() const override { return device_count(); }
  [[nodiscard]] c10::DeviceIndex current_device() const override { return getCurrentDevice(); }
  void deviceSynchronize(c10::DeviceIndex /*index*/) const override { synchronize(); }
  [[nodiscard]] c10::Allocator* getCUDADeviceAllocator() const override {
    return &device_allocator();
  }
};

void pose_as_cuda() {
  TORCH_CHECK(!torch_has_cuda(), "virtual GPUs cannot pose as CUDA on a CUDA build of torch");
  at::CUDAHooksRegistry()->Register(
      "CUDAHooks", [](at::CUDAHooksArgs /*args*/) { return std::make_unique<CudaHooks>(); });
  // ATen looks the hooks up once, and keeps what it finds.
  TORCH_CHECK(
      dynamic_cast<const CudaHooks*>(&at::detail::getCUDAHooks()) != nullptr,
      "too late to pose as CUDA: install the virtual GPUs before torch is imported or used");
}

void become_vgpu() {
  c10::register_privateuse1_backend("vgpu");
  at::RegisterPrivateUse1HooksInterface(std::make_unique<VgpuHooks>().release());
  register_vgpu_autocast();
}

}  // namespace

// Asking ATen's hooks instead would make it cache them, after which nothing can pose as CUDA.
bool torch_has_cuda() { return !caffe2::GetBuildOptions().at("CUDA_VERSION").empty(); }

c10::DeviceType best_device_type() { return torch_has_cuda() ? c10::kPrivateUse1 : c10::kCUDA; }

void install(c10::DeviceType type) {
  static std::optional<c10::DeviceType> installed;
  if (installed == type) return;
  TORCH_CHECK(!installed, "the virtual GPUs are already installed as ", device_type());
  TORCH_CHECK(type == c10::kCUDA || type == c10::kPrivateUse1, "virtual GPUs cannot pose as ",
              type);
  if (type == c10::kCUDA) {
    pose_as_cuda();
  } else {
    become_vgpu();
  }
  register_devices(type);
  register_fork_handler();
  c10::SetAllocator(type, &device_allocator());
  register_kernels();
  register_group_support();
  installed = type;
}

}  // namespace rankcheck::virtual_gpus
