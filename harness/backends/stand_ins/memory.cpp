#include "harness/backends/stand_ins/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "harness/trace/gpu_variables.h"

namespace rankcheck::stand_ins {

Memory::Memory() {
  if (const char* bytes = std::getenv(kGpuBytesVariable)) std::istringstream(bytes) >> capacity_;
}

bool Memory::take(int device, std::size_t bytes) {
  Usage& usage = usage_[device];
  if (device != kPinned && bytes > capacity_ - usage.bytes) return false;
  usage.bytes += bytes;
  usage.peak_bytes = std::max(usage.peak_bytes, usage.bytes);
  return true;
}

void* Memory::allocate(int device, std::size_t bytes) {
  if (!take(device, bytes)) return nullptr;
  // Pages that are never written cost the host nothing.
  void* const data = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) {
    give_back(device, bytes);
    return nullptr;
  }
  label(data, bytes, device);
  return data;
}

bool Memory::free(void* data) {
  const auto block = blocks_.extract(static_cast<const char*>(data));
  if (!block) return false;
  give_back(block.mapped().device, block.mapped().bytes);
  ::munmap(data, block.mapped().bytes);
  return true;
}

void Memory::label(const void* data, std::size_t bytes, int device) {
  blocks_[static_cast<const char*>(data)] = {bytes, device};
}

void Memory::unlabel(const void* data, std::size_t bytes) {
  const auto* const start = static_cast<const char*>(data);
  blocks_.erase(blocks_.lower_bound(start), blocks_.lower_bound(start + bytes));
}

std::optional<int> Memory::device_of(const void* data) const {
  const auto* const address = static_cast<const char*>(data);
  const auto next = blocks_.upper_bound(address);
  if (next == blocks_.begin()) return std::nullopt;
  const auto& [start, block] = *std::prev(next);
  return address < start + block.bytes ? std::optional(block.device) : std::nullopt;
}

}  // namespace rankcheck::stand_ins
