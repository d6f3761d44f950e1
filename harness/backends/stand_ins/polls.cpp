#include "harness/backends/stand_ins/polls.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

namespace rankcheck::stand_ins {
namespace {

constexpr int kPollsBeforeYes = 100;
constexpr int kPollsWhileIdle = 3;
constexpr int kAllocationsBeforeYes = 5000;  // After that, memory would grow.
constexpr std::chrono::milliseconds kTimeBeforeYes(500);

/// The watchdog holds a collective's tensors until it gets its yes, so it must not wait for long.
std::atomic<std::chrono::milliseconds> watchdogs_patience{std::chrono::minutes(1)};
std::atomic<Time> latest_abort;

/// Python keeps its lock for a `query()`, and releases it for the calls in which torch itself
/// polls: an operator that allocates pinned memory, or a collective's `wait()`.
bool is_asked_by_program() {
  static const auto has_lock =
      reinterpret_cast<int (*)()>(::dlsym(RTLD_DEFAULT, "PyGILState_Check"));
  return has_lock == nullptr || has_lock() != 0;
}

}  // namespace

Poller& Poller::of_this_thread() {
  thread_local Poller own;
  return own;
}

bool Poller::needs_yes(Event& event) {
  const Time now = Time::clock::now();
  if (is_watchdog)
    return event.time < std::max(latest_abort.load(), now - watchdogs_patience.load());
  if (++event.polls == 1) event.first_poll = now;
  if (is_allocating) return event.polls >= kAllocationsBeforeYes;
  const bool asks_often = event.polls >= kPollsBeforeYes;
  if (insists && asks_often) return true;
  if (!is_asked_by_program()) return asks_often;
  const bool only_asks = event.polls >= kPollsWhileIdle && last_work < event.first_poll;
  const bool is_due = (asks_often || only_asks) && now - event.first_poll > kTimeBeforeYes;
  insists |= is_due;
  return is_due;
}

void note_group_timeout(std::chrono::milliseconds timeout) {
  watchdogs_patience = std::min(watchdogs_patience.load(), timeout / 2);
}

void note_abort() { latest_abort = Time::clock::now(); }

}  // namespace rankcheck::stand_ins
