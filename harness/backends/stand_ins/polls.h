// When a poll of an event that has happened gets a yes.
//
// A yes orders the host as a wait does, and would hide the races that a slower GPU shows. So it is
// held back until whoever asks depends on it.
#pragma once

#include "harness/backends/stand_ins/streams.h"

namespace rankcheck::stand_ins {

/// What a thread is doing, as far as that bears on its polls.
struct Poller {
  static Poller& of_this_thread();

  /// Counts the poll too.
  bool needs_yes(Event& event);

  bool is_allocating = false;
  bool is_watchdog = false;
  bool insists = false;  ///< It has once kept asking until it got its yes.
  Time last_work;
};

/// A process group aborts if a collective is not seen to end within this time.
void note_group_timeout(std::chrono::milliseconds timeout);

/// A process group that aborts waits for its watchdog to see the end of all its work.
void note_abort();

}  // namespace rankcheck::stand_ins
