#include "harness/backends/stand_ins/polls.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

namespace rankcheck::stand_ins {
namespace {

constexpr int kPollsBeforeYes = 100;
constexpr int kAllocationsBeforeYes = 5000;  // After that, memory would grow.
constexpr std::chrono::milliseconds kIdleBeforeYes(500);

/// The watchdog holds a collective's tensors until it gets its yes, so it must not wait for long.
std::atomic<std::chrono::milliseconds> watchdogs_patience{std::chrono::minutes(1)};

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

bool Poller::needs_yes(Event& event) const {
  if (is_watchdog) return Time::clock::now() - event.time > watchdogs_patience.load();
  if (is_allocating) return ++event.polls >= kAllocationsBeforeYes;
  const bool is_idle = last_work && Time::clock::now() - *last_work > kIdleBeforeYes;
  return ++event.polls >= kPollsBeforeYes || (is_idle && is_asked_by_program());
}

void note_group_timeout(std::chrono::milliseconds timeout) {
  watchdogs_patience = std::min(watchdogs_patience.load(), timeout / 2);
}

}  // namespace rankcheck::stand_ins
