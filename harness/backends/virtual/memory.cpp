#include "harness/backends/virtual/memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/forks.h"
#include "harness/backends/virtual/stand_ins.h"
#include "harness/job/limits.h"

namespace rankcheck::virtual_gpus {
namespace {

/// What a device claims to have.
constexpr std::int64_t kCapacityBytes = std::int64_t{16} << 30;

/// Atomics and no lock, because a data loader may fork while another thread frees a tensor.
struct Usage {
  std::atomic<std::int64_t> bytes;
  std::atomic<std::int64_t> peak_bytes;
};

Usage& usage(c10::DeviceIndex index) {
  static std::array<Usage, kMaxRanks> all;
  return all.at(static_cast<std::size_t>(index));
}

class Block {
 public:
  Block(c10::DataPtr host, std::size_t bytes, Usage& usage)
      : host_(std::move(host)), bytes_(static_cast<std::int64_t>(bytes)), usage_(&usage) {
    const std::int64_t now = usage.bytes += bytes_;
    std::int64_t peak = usage.peak_bytes;
    while (peak < now && !usage.peak_bytes.compare_exchange_weak(peak, now)) {
    }
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { usage_->bytes -= bytes_; }

 private:
  c10::DataPtr host_;
  std::int64_t bytes_;
  Usage* usage_;
};

struct DeviceMemory final : c10::DeviceAllocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    return move_to_device(c10::GetDefaultCPUAllocator()->allocate(bytes), bytes, device(kCurrent));
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const Usage& used = usage(device(index).index());
    c10::CachingDeviceAllocator::DeviceStats stats;
    auto& all_pools = stats.allocated_bytes.front();
    all_pools.current = used.bytes;
    all_pools.peak = used.peak_bytes;
    stats.reserved_bytes = stats.active_bytes = stats.requested_bytes = stats.allocated_bytes;
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {}
  void resetPeakStats(c10::DeviceIndex index) override {
    Usage& used = usage(device(index).index());
    used.peak_bytes = used.bytes.load();
  }
  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const std::int64_t free = kCapacityBytes - usage(device(index).index()).bytes;
    return {std::max<std::int64_t>(free, 0), kCapacityBytes};
  }
};

class PinnedMemory final : public c10::Allocator {
 public:
  static PinnedMemory& instance() {
    // Never destroyed: static tensors are freed while the process exits.
    static PinnedMemory& memory = *std::make_unique<PinnedMemory>().release();
    return memory;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    start_driver();
    void* data = c10::alloc_cpu(bytes);
    const std::scoped_lock lock(mutex_);
    if (data != nullptr) blocks_.insert(data);
    return {data, data, [](void* block) { instance().release(block); }, c10::kCPU};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  bool owns(const void* data) {
    const std::scoped_lock lock(mutex_);
    return blocks_.contains(data);
  }

 private:
  void release(void* data) {
    const std::scoped_lock lock(mutex_);
    blocks_.erase(data);
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  std::set<const void*> blocks_;
};

}  // namespace

c10::Allocator& device_allocator() {
  if (torch_has_cuda()) return observed_allocator();
  static DeviceMemory& memory = *std::make_unique<DeviceMemory>().release();
  return memory;
}

c10::DataPtr move_to_device(c10::DataPtr host, std::size_t bytes, c10::Device device) {
  if (torch_has_cuda()) {
    const c10::DeviceGuard guard(device);
    c10::DataPtr own = device_allocator().allocate(bytes);
    if (bytes != 0) std::memcpy(own.get(), host.get(), bytes);
    return own;
  }
  start_driver();
  void* data = host.get();
  auto block = std::make_unique<Block>(std::move(host), bytes, usage(device.index()));
  const auto release = [](void* owned) {
    std::default_delete<Block>()(static_cast<Block*>(owned));
  };
  return {data, block.release(), release, device};
}

void resize_storage(const c10::Storage& storage, std::size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  c10::DataPtr host = c10::GetDefaultCPUAllocator()->allocate(bytes);
  if (const std::size_t kept = std::min(bytes, storage.nbytes()); kept != 0) {
    std::memcpy(host.get(), storage.data(), kept);
  }
  storage.set_data_ptr_noswap(move_to_device(std::move(host), bytes, storage.device()));
  storage.set_nbytes(bytes);
}

c10::Allocator& pinned_allocator() { return PinnedMemory::instance(); }

bool is_pinned(const void* data) { return PinnedMemory::instance().owns(data); }

}  // namespace rankcheck::virtual_gpus
