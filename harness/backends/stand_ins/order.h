// Finds races between streams, whatever the timing.
//
// Each stream counts its work, and has a vector clock: for every stream, the count up to which that
// one's work must finish before its own next can start. A wait for an event raises the clock to the
// event's. The host has a clock too, of what it has waited for, and all later work follows that.
//
// For each byte, the last write and the reads since are kept. Two uses race if one is a write, and
// the later one's clock does not cover the earlier. This depends only on the order of the program's
// calls, and not on when any work really runs.
//
// After a race the missing wait is taken as made, so that its consequences are no further races.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "harness/backends/stand_ins/interface.h"

namespace rankcheck::stand_ins {

using VectorClock = std::vector<std::uint64_t>;  ///< By the stream's number. What is absent is 0.

struct Use {
  static constexpr int kHost = -1;

  std::shared_ptr<const Work> work;
  const Access* access = nullptr;  ///< One of the work's.
  int stream = kHost;
  std::uint64_t count = 0;
  bool is_freed = false;  ///< The memory has gone to another tensor since.
};

struct Race {
  Use earlier;
  Use later;
};

class Order {
 public:
  /// Returns its number.
  int add_stream();

  [[nodiscard]] const VectorClock& clock_of(int stream) const { return clocks_.at(stream); }
  /// `stream` may be the host.
  void wait(int stream, const VectorClock& clock);
  [[nodiscard]] bool host_has_waited_for(const VectorClock& clock) const;

  /// `stream` may be the host.
  std::vector<Race> add(int stream, const std::shared_ptr<const Work>& work);

  void note_new_owner(const char* start, std::size_t bytes);

 private:
  /// Bytes that all have the same history.
  struct Segment {
    const char* end;
    std::vector<Use> uses;
  };
  using Segments = std::map<const char*, Segment>;

  VectorClock& own_clock(int stream) { return stream == Use::kHost ? host_ : clocks_.at(stream); }
  Segments::iterator split_at(const char* address);
  void find_races(const Use& use, std::vector<Race>& races);
  void remember(const Use& use);

  std::vector<VectorClock> clocks_;
  VectorClock host_;
  Segments segments_;
};

}  // namespace rankcheck::stand_ins
