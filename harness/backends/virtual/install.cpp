#include "harness/backends/virtual/install.h"

#include <ATen/detail/CUDAHooksInterface.h>

#include <memory>

#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/forks.h"
#include "harness/backends/virtual/generators.h"
#include "harness/backends/virtual/group.h"
#include "harness/backends/virtual/kernels.h"
#include "harness/backends/virtual/memory.h"
#include "harness/backends/virtual/on_stand_ins/in_order.h"
#include "harness/backends/virtual/stand_ins.h"

namespace rankcheck::virtual_gpus {
namespace {

/// How ATen reaches an accelerator's runtime.
struct CudaHooks final : at::CUDAHooksInterface {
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
  [[nodiscard]] bool hasCUDA() const override { return true; }
  [[nodiscard]] int getNumGPUs() const override { return device_count(); }
  [[nodiscard]] c10::DeviceIndex current_device() const override { return getCurrentDevice(); }
  void deviceSynchronize(c10::DeviceIndex /*index*/) const override { synchronize(); }
  [[nodiscard]] c10::Allocator* getCUDADeviceAllocator() const override {
    return &device_allocator();
  }
};

void pose_as_cuda() {
  at::CUDAHooksRegistry()->Register(
      "CUDAHooks", [](at::CUDAHooksArgs /*args*/) { return std::make_unique<CudaHooks>(); });
  // ATen looks the hooks up once, and keeps what it finds.
  TORCH_CHECK(
      dynamic_cast<const CudaHooks*>(&at::detail::getCUDAHooks()) != nullptr,
      "too late to pose as CUDA: install the virtual GPUs before torch is imported or used");
  register_devices();
  register_fork_handler();
  c10::SetAllocator(c10::kCUDA, &device_allocator());
  register_group_support();
}

}  // namespace

void install() {
  static bool is_installed = false;
  if (is_installed) return;
  torch_has_cuda() ? prepare_for_stand_ins() : pose_as_cuda();
  register_kernels();
  is_installed = true;
}

}  // namespace rankcheck::virtual_gpus
