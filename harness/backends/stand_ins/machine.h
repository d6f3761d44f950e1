// One process's virtual GPUs: all their state, its lock, and the ways in which the host waits.
//
// Work that can run at once is done by the thread that asks for it. What must wait for other ranks
// stays in its stream's queue, and the host goes on, as it would on CUDA. A thread of the machine's
// own then moves messages and works those queues off.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "harness/backends/stand_ins/devices.h"
#include "harness/backends/stand_ins/memory.h"
#include "harness/backends/stand_ins/streams.h"
#include "harness/backends/stand_ins/transport.h"

namespace rankcheck::stand_ins {

using Lock = std::unique_lock<std::mutex>;

/// Whatever takes no Lock as a parameter, and says nothing else, is to be called under it.
class Machine final : public Gpus {
 public:
  static Machine& instance();

  /// Also starts the devices, as any call of CUDA's does.
  Lock lock();

  Stream& stream_of(StreamHandle handle, int device = Devices::current());

  /// Releases the lock, and then reports the races that the tasks have.
  void enqueue(Lock lock, Stream& stream, std::vector<Task> tasks);
  /// To be called when a queue or the transport has something new.
  void advance();

  /// The host waits for other ranks. `call` is what a report of a deadlock says it is in.
  void block_until(Lock& lock, const std::function<bool()>& is_over,
                   std::shared_ptr<const Work> call = {});
  /// One of CUDA's waits: all that the host does afterwards follows the event.
  void synchronize(Lock& lock, const Event& event);
  void synchronize_device(Lock& lock, int device);
  /// Whether the program is to be told that the event has happened.
  bool poll(Lock& lock, Event& event);

  [[nodiscard]] bool has_failed() const { return has_failed_; }
  /// Returns whether a call that waits for that process is to give up.
  bool fails_for_loss_of(const Address& peer);
  bool take_loss_of_peer() { return std::exchange(has_lost_peer_, false); }

  // These take the lock themselves, as do all of `Gpus`.

  /// The NCCL calls that wait for other ranks. Nothing unless that thread waits too.
  std::optional<std::vector<std::shared_ptr<const Work>>> blocking_calls(pid_t thread);
  /// For a process that is about to exit, while its peers may still need its messages.
  void drain(std::chrono::milliseconds limit);
  int count_visible();

  bool set_devices(int count, int first) override;
  void set_address(const std::string& address) override;
  void notice_lost_peers() override;
  void set_report_file(const std::string& path) override;
  void set_site_source(SitePtr (*source)()) override;
  SitePtr current_site() override;
  Turn wait_for_turn(StreamHandle handle) override;
  void wait_until_idle(StreamHandle handle) override;
  void submit(StreamHandle handle, Work work, std::function<void()> run) override;
  void fail(const std::string& message) override;
  void touch_from_host(Work work) override;
  bool is_pinned(const void* data) override;
  bool has_pinned_copies() override;
  void allocate(std::size_t bytes, const std::function<void*()>& allocator) override;
  void set_unobserved(bool is_unobserved) override;
  void report_unsupported(const std::string& what) override;

  Devices devices;
  Memory memory;
  Streams streams;
  Transport transport;

 private:
  /// A run of polls that have found their event yet to happen.
  struct Polling {
    Time since;
    Time latest;
  };

  Machine();
  void note_vain_poll(Lock& lock);
  [[noreturn]] void serve();
  void spin_until(Lock& lock, const std::function<bool()>& is_over);

  std::mutex mutex_;
  std::condition_variable moved_;
  int doorbell_ = -1;            ///< Wakes the machine's thread, once there is one.
  std::vector<pollfd> watched_;  ///< What that thread waits for, beside the doorbell.
  std::multimap<pid_t, std::shared_ptr<const Work>> blocked_;  ///< By thread.
  std::map<pid_t, Polling> polling_;
  VectorClock pinned_copies_;
  bool has_failed_ = false;
  bool notices_lost_peers_ = false;
  bool has_lost_peer_ = false;
};

}  // namespace rankcheck::stand_ins
