// Stand-ins for the CUDA runtime, the CUDA driver and NCCL. They are one library, which a process
// loads ahead of NVIDIA's. A CUDA build of torch then runs its own allocator, streams and process
// group on them. Device memory is host memory, and no compiled GPU code can run: the CPU's kernels
// do the work, from ../virtual/on_stand_ins, and tell the stand-ins of it through this interface.
//
// The library needs neither LibTorch nor CUDA's headers. It has a C++ runtime of its own, so no
// exception may cross this interface.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rankcheck::stand_ins {

/// Some bytes: one run of them, repeated at each stride.
struct Region {
  struct Stride {
    std::size_t count = 1;
    std::size_t bytes = 0;
    bool operator==(const Stride&) const = default;
  };

  const char* start = nullptr;
  std::size_t run_bytes = 0;
  std::vector<Stride> strides = {};  ///< The longest first.

  bool operator==(const Region&) const = default;
};

struct Access {
  Region region;
  bool writes = false;
  // These name the tensor in a finding.
  std::string_view dtype = {};
  std::array<std::int64_t, 6> shape = {};
  std::size_t dimensions = 0;
};

struct Frame {
  std::string file;
  std::uint64_t line = 0;
  std::string function;
};

/// Where the program asked for some work. It is cheap to take, and slow to read.
class Site {
 public:
  virtual ~Site() = default;
  /// The innermost first. It may wait for Python's lock.
  [[nodiscard]] virtual std::vector<Frame> frames() const = 0;
};

using SitePtr = std::shared_ptr<const Site>;

/// A kernel, a copy or an NCCL call.
struct Work {
  std::string_view name;
  SitePtr site = {};
  std::vector<Access> accesses = {};
  bool is_nccl = false;
};

using StreamHandle = void*;  ///< A cudaStream_t. Null is the current device's default stream.

enum class Turn : std::uint8_t {
  now,       ///< The stream has finished all its work, so the caller can do the next itself.
  later,     ///< The stream waits for other ranks, and the host must not.
  captured,  ///< The work is to go into a graph.
};

class Gpus {
 public:
  /// Before the first use of CUDA. `first` is the number of device 0 among all ranks' devices.
  /// Returns false if it is too late for a change.
  virtual bool set_devices(int count, int first) = 0;
  /// Where later communicators listen, in place of loopback.
  virtual void set_address(const std::string& address) = 0;
  /// From now on, a call that waits for a process that has gone ends, and the next wait fails, as
  /// with NCCL over a network. Otherwise it hangs, as within a machine.
  virtual void notice_lost_peers() = 0;
  virtual void set_report_file(const std::string& path) = 0;
  virtual void set_site_source(SitePtr (*source)()) = 0;
  virtual SitePtr current_site() = 0;

  /// Waits a little for the stream's earlier work, since doing work later costs twice as much.
  virtual Turn wait_for_turn(StreamHandle stream) = 0;
  /// Waits for all of that work. Unlike CUDA's waits, this orders nothing.
  virtual void wait_until_idle(StreamHandle stream) = 0;
  /// Puts work in the stream's order. With no `run`, the caller does it itself, in its turn.
  virtual void submit(StreamHandle stream, Work work, std::function<void()> run) = 0;
  /// A kernel has failed after its call returned. As on CUDA, all later waits fail too.
  virtual void fail(const std::string& message) = 0;

  /// The host itself is about to touch pinned memory.
  virtual void touch_from_host(Work work) = 0;
  virtual bool is_pinned(const void* data) = 0;
  /// Whether the host has yet to wait for some copy to or from pinned memory.
  virtual bool has_pinned_copies() = 0;

  /// Calls `allocator`, and notes that the memory which it returns has a new owner.
  virtual void allocate(std::size_t bytes, const std::function<void*()>& allocator) = 0;

  /// Nests. Meanwhile this thread's work and waits have no part in any race, as befits a probe's.
  virtual void set_unobserved(bool is_unobserved) = 0;

  /// `what` completes "the virtual GPUs do not support ...".
  virtual void report_unsupported(const std::string& what) = 0;

 protected:
  ~Gpus() = default;
};

}  // namespace rankcheck::stand_ins

extern "C" rankcheck::stand_ins::Gpus* rankcheck_stand_ins();
