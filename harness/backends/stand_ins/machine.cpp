#include "harness/backends/stand_ins/machine.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <thread>
#include <utility>

#include "harness/backends/stand_ins/polls.h"
#include "harness/backends/stand_ins/reports.h"

namespace rankcheck::stand_ins {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kPatienceForTurn(400);
constexpr milliseconds kLongestPause(1500);  // Between the polls of a loop.
constexpr std::chrono::microseconds kLongestSpin(500);

int& unobserved_depth() {
  thread_local int depth = 0;
  return depth;
}

/// Autograd's threads work for the main one, and count as that.
pid_t acting_thread() {
  std::array<char, 16> name{};
  ::pthread_getname_np(::pthread_self(), name.data(), name.size());
  return std::string_view(name.data()).starts_with("pt_autograd") ? ::getpid() : ::gettid();
}

}  // namespace

Machine& Machine::instance() {
  static Machine& machine = *new Machine;  // Tensors are still freed while the process exits.
  return machine;
}

Machine::Machine() {
  ::pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] {
                     instance().devices.note_fork();
                     instance().mutex_.unlock();
                   });
}

Lock Machine::lock() {
  Lock lock(mutex_);
  devices.start();
  return lock;
}

Stream& Machine::stream_of(StreamHandle handle, int device) {
  constexpr std::uintptr_t kLastSpecial = 2;  // cudaStreamLegacy is 1, and cudaStreamPerThread 2.
  const bool is_default = reinterpret_cast<std::uintptr_t>(handle) <= kLastSpecial;
  return is_default ? streams.default_stream(device) : *static_cast<Stream*>(handle);
}

void Machine::enqueue(Lock lock, Stream& stream, std::vector<Task> tasks) {
  const bool is_observed = unobserved_depth() == 0;
  const auto is_pinned = [&](const Access& each) {
    return memory.device_of(each.region.start) == Memory::kPinned;
  };
  std::vector<Race> races;
  for (Task& task : tasks) {
    const bool copies_pinned = std::ranges::any_of(task.work->accesses, is_pinned);
    std::ranges::move(streams.submit(stream, std::move(task), is_observed),
                      std::back_inserter(races));
    if (copies_pinned && stream.capture == nullptr) {
      const auto number = static_cast<std::size_t>(*stream.number);
      pinned_copies_.resize(std::max(pinned_copies_.size(), number + 1));
      pinned_copies_[number] = streams.order.clock_of(*stream.number)[number];
    }
  }
  if (!stream.queue.empty()) advance();
  Poller::of_this_thread().last_work = Time::clock::now();
  lock.unlock();
  for (const Race& race : races) report_race(race);
}

void Machine::advance() {
  if (streams.advance()) moved_.notify_all();
  if (doorbell_ < 0) {
    doorbell_ = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    std::thread([this] { serve(); }).detach();
  }
  const auto is_same = [](const pollfd& first, const pollfd& second) {
    return first.fd == second.fd;
  };
  const bool has_news = !std::ranges::equal(transport.descriptors(), watched_, is_same);
  if (has_news || streams.next_slow() != nullptr) ::eventfd_write(doorbell_, 1);
}

/// A peer on this machine usually answers sooner than two sleeping threads wake.
void Machine::spin_until(Lock& lock, const std::function<bool()>& is_over) {
  const Time deadline = Time::clock::now() + kLongestSpin;
  transport.set_spinning(true);
  while (!is_over() && Time::clock::now() < deadline) {
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
    transport.pump();
    streams.advance();
  }
  transport.set_spinning(false);
  transport.pump();
  advance();
  moved_.notify_all();
}

void Machine::serve() {
  ::pthread_setname_np(::pthread_self(), "rankcheck_gpus");
  Lock lock(mutex_);
  while (true) {
    transport.pump();
    streams.advance();
    moved_.notify_all();
    if (Stream* const stream = streams.next_slow()) {
      std::function<bool()> run = std::exchange(stream->queue.front().advance, {});
      lock.unlock();
      std::exchange(run, {})();  // What it holds is freed outside the lock too.
      lock.lock();
      Streams::finish_next(*stream);
      continue;
    }
    std::vector<pollfd> descriptors = watched_ = transport.descriptors();
    descriptors.push_back({doorbell_, POLLIN, 0});
    lock.unlock();
    ::poll(descriptors.data(), descriptors.size(), -1);
    eventfd_t rings = 0;
    ::eventfd_read(doorbell_, &rings);
    lock.lock();
  }
}

void Machine::block_until(Lock& lock, const std::function<bool()>& is_over,
                          std::shared_ptr<const Work> call) {
  if (is_over()) return;
  spin_until(lock, is_over);
  const auto entry = blocked_.emplace(acting_thread(), std::move(call));
  moved_.wait(lock, is_over);
  blocked_.erase(entry);
}

void Machine::synchronize(Lock& lock, const Event& event) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): another thread may record it anew.
  const Event position = event;
  block_until(lock, [&] { return position.has_happened(); });
  if (unobserved_depth() == 0) streams.order.wait(Use::kHost, position.clock);
}

void Machine::synchronize_device(Lock& lock, int device) {
  std::vector<Event> ends;
  for (Stream* stream : streams.in_use()) {
    if (stream->device == device) ends.push_back(streams.record(*stream));
  }
  for (const Event& end : ends) synchronize(lock, end);
}

bool Machine::poll(Lock& lock, Event& event) {
  if (!event.has_happened()) {
    note_vain_poll(lock);
    return false;
  }
  if (streams.order.host_has_waited_for(event.clock)) return true;
  if (!Poller::of_this_thread().needs_yes(event)) return false;
  streams.order.wait(Use::kHost, event.clock);
  return true;
}

/// A thread that only polls is waiting too. It is slowed down, so that it looks idle.
void Machine::note_vain_poll(Lock& lock) {
  const Poller& poller = Poller::of_this_thread();
  if (poller.is_watchdog || poller.is_allocating) return;
  Polling& own = polling_[acting_thread()];
  const Time now = Time::clock::now();
  if (poller.last_work > own.latest || now - own.latest > kLongestPause) own.since = now;
  own.latest = now;
  if (now - own.since > kPatienceForTurn) moved_.wait_for(lock, milliseconds(2));
}

std::optional<std::vector<std::shared_ptr<const Work>>> Machine::blocking_calls(pid_t thread) {
  const Lock lock(mutex_);
  const Polling& polls = polling_[thread];
  const bool keeps_polling = polls.latest - polls.since > kPatienceForTurn &&
                             Time::clock::now() - polls.latest < kLongestPause;
  if (streams.next_slow() != nullptr) return std::nullopt;
  std::vector<std::shared_ptr<const Work>> calls;
  for (const Stream* stream : streams.in_use()) {
    if (!stream->queue.empty() && stream->queue[0].work) calls.push_back(stream->queue[0].work);
  }
  if (!blocked_.contains(thread) && (!keeps_polling || calls.empty())) return std::nullopt;
  for (const auto& [waiter, call] : blocked_) {
    if (call) calls.push_back(call);
  }
  return calls;
}

void Machine::drain(milliseconds limit) {
  if (devices.is_inherited()) return;
  Lock lock(mutex_);
  const auto entry = blocked_.emplace(acting_thread(), nullptr);
  moved_.wait_for(lock, limit, [&] {
    return std::ranges::all_of(streams.in_use(), [](const Stream* s) { return s->queue.empty(); });
  });
  blocked_.erase(entry);
}

int Machine::count_visible() {
  const Lock lock(mutex_);
  return static_cast<int>(devices.visible().size());
}

bool Machine::set_devices(int count, int first) {
  const Lock lock(mutex_);
  return devices.configure(count, first);
}

void Machine::set_address(const std::string& address) {
  const Lock lock(mutex_);
  transport.set_host(address);
}

void Machine::notice_lost_peers() {
  const Lock lock(mutex_);
  notices_lost_peers_ = true;
}

bool Machine::fails_for_loss_of(const Address& peer) {
  if (!notices_lost_peers_ || !transport.has_gone(peer)) return false;
  has_lost_peer_ = true;
  return true;
}

void Machine::set_report_file(const std::string& path) { stand_ins::set_report_file(path); }

SitePtr Machine::current_site() {
  return unobserved_depth() == 0 ? stand_ins::current_site() : nullptr;
}

void Machine::set_site_source(SitePtr (*source)()) { stand_ins::set_site_source(source); }

Turn Machine::wait_for_turn(StreamHandle handle) {
  Lock held = lock();
  const Stream& stream = stream_of(handle);
  if (stream.capture != nullptr) return Turn::captured;
  if (!stream.queue.empty() && !stream.queue.back().is_slow) {
    spin_until(held, [&] { return stream.queue.empty(); });
  }
  while (!stream.queue.empty()) {
    const bool is_working = streams.next_slow() != nullptr;
    // The host has given up on this wait before.
    if (!is_working && stream.queue.back().is_slow) return Turn::later;
    const std::uint64_t before = stream.finished;
    const auto has_moved = [&] { return stream.finished != before; };
    if (!moved_.wait_for(held, kPatienceForTurn, has_moved) && !is_working) return Turn::later;
  }
  return Turn::now;
}

void Machine::wait_until_idle(StreamHandle handle) {
  Lock held = lock();
  const Stream& stream = stream_of(handle);
  block_until(held, [&] { return stream.queue.empty(); });
}

void Machine::submit(StreamHandle handle, Work work, std::function<void()> run) {
  if (!work.site) work.site = current_site();
  std::vector<Task> tasks(1);
  tasks[0].work = std::make_shared<const Work>(std::move(work));
  if (run) {
    tasks[0].is_slow = true;
    tasks[0].advance = [run = std::move(run)] {
      run();
      return true;
    };
  }
  Lock held = lock();
  Stream& stream = stream_of(handle);
  enqueue(std::move(held), stream, std::move(tasks));
}

void Machine::fail(const std::string& message) {
  std::fprintf(stderr, "%s\n", message.c_str());
  const Lock lock(mutex_);
  has_failed_ = true;
}

void Machine::touch_from_host(Work work) {
  if (unobserved_depth() > 0) return;
  work.site = current_site();
  Lock held = lock();
  const std::vector<Race> races =
      streams.order.add(Use::kHost, std::make_shared<const Work>(std::move(work)));
  // So that the program goes on with the right values, and this race has no consequences.
  for (const Race& race : races) {
    const Event end = streams.record(*streams.in_use().at(race.earlier.stream));
    moved_.wait_for(held, kPatienceForTurn, [&] { return end.has_happened(); });
  }
  held.unlock();
  for (const Race& race : races) report_race(race);
}

bool Machine::is_pinned(const void* data) {
  const Lock lock(mutex_);
  return memory.device_of(data) == Memory::kPinned;
}

bool Machine::has_pinned_copies() {
  const Lock lock(mutex_);
  return !devices.is_inherited() && !streams.order.host_has_waited_for(pinned_copies_);
}

void Machine::allocate(std::size_t bytes, const std::function<void*()>& allocator) {
  Poller::of_this_thread().is_allocating = true;
  const void* const data = allocator();
  Poller::of_this_thread().is_allocating = false;
  if (data == nullptr) return;
  const Lock lock(mutex_);
  streams.order.note_new_owner(static_cast<const char*>(data), bytes);
}

void Machine::set_unobserved(bool is_unobserved) { unobserved_depth() += is_unobserved ? 1 : -1; }

void Machine::report_unsupported(const std::string& what) { stand_ins::report_unsupported(what); }

}  // namespace rankcheck::stand_ins
