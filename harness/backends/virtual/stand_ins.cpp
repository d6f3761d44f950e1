#include "harness/backends/virtual/stand_ins.h"

#include <ATen/Context.h>
#include <caffe2/core/common.h>
#include <dlfcn.h>

#include <exception>
#include <memory>

namespace rankcheck::virtual_gpus {
namespace {

struct ObservedMemory final : c10::Allocator {
  static c10::Allocator& own() { return *at::detail::getCUDAHooks().getCUDADeviceAllocator(); }

  c10::DataPtr allocate(std::size_t bytes) override {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    c10::DataPtr data;
    std::exception_ptr error;
    gpus().allocate(bytes, [&] {
      try {
        data = own().allocate(bytes);
      } catch (...) {
        error = std::current_exception();
      }
      return data.get();
    });
    if (error) std::rethrow_exception(error);
    return data;
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return own().raw_deleter(); }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    own().copy_data(to, from, bytes);
  }
};

}  // namespace

// Asking ATen's hooks instead would make it cache them, after which nothing can pose as CUDA.
bool torch_has_cuda() {
  static const bool has_cuda = !caffe2::GetBuildOptions().at("CUDA_VERSION").empty();
  return has_cuda;
}

stand_ins::Gpus* find_stand_ins() {
  static stand_ins::Gpus* const found = []() -> stand_ins::Gpus* {
    void* const entry = torch_has_cuda() ? ::dlsym(RTLD_DEFAULT, "rankcheck_stand_ins") : nullptr;
    return entry == nullptr ? nullptr : reinterpret_cast<decltype(&rankcheck_stand_ins)>(entry)();
  }();
  return found;
}

stand_ins::Gpus& gpus() {
  stand_ins::Gpus* const found = find_stand_ins();
  TORCH_CHECK(
      found != nullptr,
      "too late for the virtual GPUs: their stand-ins for CUDA must be loaded before torch");
  return *found;
}

c10::Allocator& observed_allocator() {
  static ObservedMemory& memory = *std::make_unique<ObservedMemory>().release();
  return memory;
}

Unobserved::Unobserved() {
  if (stand_ins::Gpus* const found = find_stand_ins()) found->set_unobserved(true);
}

Unobserved::~Unobserved() {
  if (stand_ins::Gpus* const found = find_stand_ins()) found->set_unobserved(false);
}

}  // namespace rankcheck::virtual_gpus
