// Device memory and pinned memory. Both are the host's, and are told apart by their addresses.
#pragma once

#include <cstddef>
#include <map>
#include <optional>

namespace rankcheck::stand_ins {

class Memory {
 public:
  static constexpr int kPinned = -1;  ///< In place of a device.

  /// The command's settings give each device's size, and otherwise it is 80 GiB.
  Memory();

  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  std::size_t used(int device) { return usage_[device].bytes; }
  std::size_t peak(int device) { return usage_[device].peak_bytes; }

  /// Counts bytes against a device. Returns false if it has too few left.
  bool take(int device, std::size_t bytes);
  void give_back(int device, std::size_t bytes) { usage_[device].bytes -= bytes; }

  /// Null if there is no room.
  void* allocate(int device, std::size_t bytes);
  /// Returns false unless `allocate` has returned that address.
  bool free(void* data);

  /// For memory that the caller has mapped, and counted.
  void label(const void* data, std::size_t bytes, int device);
  void unlabel(const void* data, std::size_t bytes);

  /// Nothing for pageable memory.
  [[nodiscard]] std::optional<int> device_of(const void* data) const;

 private:
  struct Block {
    std::size_t bytes;
    int device;
  };
  struct Usage {
    std::size_t bytes = 0;
    std::size_t peak_bytes = 0;
  };

  std::size_t capacity_ = std::size_t{80} << 30;
  std::map<const char*, Block> blocks_;
  std::map<int, Usage> usage_;
};

}  // namespace rankcheck::stand_ins
