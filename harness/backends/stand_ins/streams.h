// Streams, events and graphs. Work is put in `Order` when the host asks for it, and is done when
// its stream gets to it. Nothing here waits or takes a lock: `Machine` does both.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "harness/backends/stand_ins/order.h"

namespace rankcheck::stand_ins {

using Time = std::chrono::steady_clock::time_point;

struct Stream;
struct Event;

/// An entry in a stream's queue. A copy of one that has not started does the same work again.
struct Task {
  std::shared_ptr<const Work> work = {};  ///< None for a wait.
  /// Returns whether it has finished. There is none if the host has done the work itself.
  std::function<bool()> advance = {};
  bool is_slow = false;  ///< It is to run without the lock, and on the machine's own thread.
  /// The work follows this event, and is then recorded in it. So NCCL runs one call at a time.
  Event* chain = nullptr;
};

/// Within a capture: for each stream, how many of the graph's tasks there were after its last.
using CaptureClock = std::map<const Stream*, std::size_t>;

struct Graph {
  std::vector<Task> tasks;    ///< In the order of the calls, which is one that the streams allow.
  unsigned long long id = 0;  ///< Of its capture, and 0 once that has ended.
  CaptureClock end = {};
};

struct Stream {
  int device = 0;
  int priority = 0;
  std::optional<int> number = {};  ///< In `Order`, once it has been used.
  std::deque<Task> queue = {};
  std::uint64_t finished = 0;  ///< How many tasks have left the queue.
  Graph* capture = nullptr;
  CaptureClock captured = {};
};

/// A stream's position. One that was never recorded has happened.
struct Event {
  const Stream* stream = nullptr;
  std::uint64_t tasks = 0;
  VectorClock clock = {};
  Time time = {};
  Graph* capture = nullptr;
  CaptureClock captured = {};
  int polls = 0;
  Time first_poll = {};

  [[nodiscard]] bool has_happened() const { return stream == nullptr || stream->finished >= tasks; }
};

class Streams {
 public:
  /// It lasts for the rest of the process.
  Stream& create(int device, int priority);
  Stream& default_stream(int device);
  /// Those that have ever had work or a wait.
  [[nodiscard]] const std::vector<Stream*>& in_use() const { return in_use_; }

  Event record(Stream& stream);
  void wait(Stream& stream, const Event& event);
  /// Work that is not `observed` is done, and has no place in the order.
  std::vector<Race> submit(Stream& stream, Task task, bool is_observed);

  /// Returns whether `origin` has waited for all that the other streams have captured.
  bool end_capture(Stream& origin);
  [[nodiscard]] bool is_capturing(int device) const;

  /// Does all that can be done at once. Returns whether any task has finished.
  bool advance();
  /// One whose next task is slow, if there is one.
  [[nodiscard]] Stream* next_slow() const;
  static void finish_next(Stream& stream);

  Order order;

 private:
  int number_of(Stream& stream);

  std::deque<Stream> all_;
  std::map<int, Stream*> defaults_;
  std::vector<Stream*> in_use_;
};

}  // namespace rankcheck::stand_ins
