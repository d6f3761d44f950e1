#include "harness/backends/virtual/devices.h"

#include <c10/core/TensorOptions.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "harness/backends/virtual/forks.h"
#include "harness/backends/virtual/stand_ins.h"
#include "harness/job/limits.h"

namespace rankcheck::virtual_gpus {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;
using Time = std::chrono::steady_clock::time_point;

struct Machine {
  DeviceIndex count = 1;
  std::mutex mutex;  ///< Guards `collectives`.
  std::vector<c10::intrusive_ptr<c10::ivalue::Future>> collectives;
};

Machine& machine() {
  // Never destroyed: static tensors and other threads use the devices while the process exits.
  static Machine& instance = *std::make_unique<Machine>().release();
  return instance;
}

DeviceIndex& current_index() {
  thread_local DeviceIndex index = 0;
  return index;
}

/// Kernels finish before they return, so one stream is enough and every event has happened.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  [[nodiscard]] c10::DeviceType type() const override { return c10::kCUDA; }
  [[nodiscard]] DeviceIndex deviceCount() const noexcept override { return device_count(); }
  [[nodiscard]] Device getDevice() const override { return device(kCurrent); }
  void setDevice(Device next) const override { current_index() = device(next.index()).index(); }
  void uncheckedSetDevice(Device next) const noexcept override { current_index() = next.index(); }
  [[nodiscard]] Device exchangeDevice(Device next) const override {
    const Device previous = getDevice();
    setDevice(next);
    return previous;
  }
  void synchronizeDevice(DeviceIndex /*index*/) const override { synchronize(); }

  [[nodiscard]] Stream getStream(Device on) const override {
    return Stream(Stream::DEFAULT, device(on.index()));
  }
  [[nodiscard]] Stream getDefaultStream(Device on) const override { return getStream(on); }
  [[nodiscard]] Stream getNewStream(Device on, int /*priority*/) const override {
    return getStream(on);
  }
  [[nodiscard]] Stream getStreamFromGlobalPool(Device on, bool /*urgent*/) const override {
    return getStream(on);
  }
  [[nodiscard]] Stream exchangeStream(Stream stream) const override { return stream; }
  [[nodiscard]] bool queryStream(const Stream& /*stream*/) const override { return true; }
  void synchronizeStream(const Stream& /*stream*/) const override {}

  // An event is the time at which it was recorded: scripts divide by the time between two.
  void record(void** event, const Stream& /*stream*/, DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = std::make_unique<Time>().release();
    *static_cast<Time*>(*event) = Time::clock::now();
  }
  void destroyEvent(void* event, DeviceIndex /*index*/) const noexcept override {
    std::default_delete<Time>()(static_cast<Time*>(event));
  }
  double elapsedTime(void* start, void* end, DeviceIndex /*index*/) const override {
    const auto elapsed = *static_cast<Time*>(end) - *static_cast<Time*>(start);
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }
  void block(void* /*event*/, const Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
  void synchronizeEvent(void* /*event*/) const override {}
};

}  // namespace

void register_devices() {
  c10::impl::registerDeviceGuard(c10::kCUDA, std::make_unique<Guard>().release());
}

void set_device_count(int count, int first) {
  const int most = torch_has_cuda() ? kMaxCudaDevices : kMaxRanks;
  TORCH_CHECK_VALUE(count >= 1 && count <= most, "there can be 1 to ", most, " virtual GPUs, not ",
                    count);
  TORCH_CHECK(!torch_has_cuda() || gpus().set_devices(count, first),
              "the number of virtual GPUs cannot change once this process, or the one that it was "
              "forked from, has used CUDA");
  machine().count = static_cast<DeviceIndex>(count);
  forget_fork();
}

DeviceIndex device_count() {
  return torch_has_cuda() ? c10::impl::getDeviceGuardImpl(c10::kCUDA)->deviceCount()
                          : machine().count;
}

Device device(int index) {
  check_not_forked();
  TORCH_CHECK(index < device_count(), "invalid device ordinal: ", index,
              ", and the number of virtual GPUs is ", +device_count());
  if (index >= 0) return {c10::kCUDA, static_cast<DeviceIndex>(index)};
  return torch_has_cuda() ? c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice()
                          : Device(c10::kCUDA, current_index());
}

c10::DispatchKey dispatch_key(Device device, c10::Layout layout) {
  return c10::computeDispatchKey(c10::kFloat, layout, device);
}

void add_running_collective(c10::intrusive_ptr<c10::ivalue::Future> done) {
  const std::scoped_lock lock(machine().mutex);
  std::erase_if(machine().collectives, [](const auto& earlier) { return earlier->completed(); });
  machine().collectives.push_back(std::move(done));
}

void synchronize() {
  std::unique_lock lock(machine().mutex);
  const auto collectives = machine().collectives;
  lock.unlock();
  for (const auto& done : collectives) done->wait();
}

}  // namespace rankcheck::virtual_gpus
