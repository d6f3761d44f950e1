#include "harness/rank/probe/disruptor.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <ctime>
#include <mutex>
#include <thread>

#include "harness/rank/shim/shim.h"

namespace rankcheck {
namespace {

using enum DisruptionKind;

/// The kernel's timer runs on while the process stands still. Its SIGKILL stands for the scheduler
/// or the transport's timeout, one of which ends the peers' wait in real life.
void freeze_then_die(Seconds pause) {
  sigevent event = {};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer = {};
  const auto wait = std::chrono::ceil<std::chrono::nanoseconds>(pause).count();
  const itimerspec when = {.it_interval = {},
                           .it_value = {wait / std::giga::num, wait % std::giga::num}};
  if (::timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
      ::timer_settime(timer, 0, &when, nullptr) != 0) {
    throw_errno("cannot set a timer");
  }
  ::kill(::getpid(), SIGSTOP);
}

class Disruptor {
 public:
  Disruptor(const ForkedRank& rank, Probe& probe)
      : plan_(rank.spec.disruption.value()),
        saves_in_background_(rank.spec.job.checkpoint && rank.spec.job.checkpoint->background),
        probe_(probe),
        checkpoints_(fs::canonical(checkpoints_folder(rank.folder()))) {}

  void on_event(std::string_view event, const Json& fields) {
    if (event == "step") {
      const std::scoped_lock lock(mutex_);
      ++steps_done_;
      stepped_.notify_all();
    }
    if (!is_time() || plan_.strikes_a_save() || plan_.kind == infinity) return;
    if (plan_.collective ? event == "collective" && chances_++ == *plan_.collective
                         : event == "forward" && fields.at("training").get<bool>()) {
      strike_process();
    }
  }

  bool take_infinity() {
    return plan_.kind == infinity && is_time() && announce("got an infinity in its gradient");
  }

  void on_file(std::string_view operation, const fs::path& path, int descriptor) {
    std::error_code is_no_file;  // Such as a socket.
    const fs::path inside = fs::weakly_canonical(path, is_no_file).lexically_relative(checkpoints_);
    if (is_no_file || inside.empty() || *inside.begin() == "..") return;
    if (plan_.kind == kill_in_save && !plan_.operation) {
      probe_.record("file", {{"operation", operation}, {"path", inside.string()}});
    } else if (is_time()) {
      strike_save(operation, inside, descriptor);
    }
  }

 private:
  [[nodiscard]] bool is_time() const { return steps_done_ >= plan_.step; }

  /// Returns whether this is the first strike. `what` completes "rank 1 ...".
  bool announce(const std::string& what) {
    if (struck_.exchange(true)) return false;
    probe_.record("disruption", {{"what", what}});
    return true;
  }

  void strike_process() {
    const Seconds pause(plan_.seconds);
    if (plan_.kind == DisruptionKind::kill && announce("was killed")) ::kill(::getpid(), SIGKILL);
    if (plan_.kind == sigterm && announce("got SIGTERM")) ::kill(::getpid(), SIGTERM);
    if (plan_.kind == stop && announce("was stopped and then killed")) freeze_then_die(pause);
    if (plan_.kind == slow_rank && announce("was slow")) std::this_thread::sleep_for(pause);
  }

  void strike_save(std::string_view operation, const fs::path& file, int descriptor) {
    if (plan_.kind == kill_in_save && chances_++ == *plan_.operation) {
      announce(fmt::format("was killed after the {} of {}", operation, file.string()));
      ::kill(::getpid(), SIGKILL);
    }
    // The file exists, and the kernel itself refuses each write to it, by whichever call.
    if (plan_.kind == full_disk && operation == "open") {
      announce("ran out of disk space");
      ::dup2(open_file("/dev/full", O_WRONLY).get(), descriptor);
    }
    if (plan_.kind == slow_disk) hold_up_save();
  }

  /// Until a writer in the background has been overtaken by the next step. Holding up the thread
  /// that is to take that step would prove nothing, unless it is the writer.
  void hold_up_save() {
    announce("had a slow disk");
    if (saves_in_background_ && std::this_thread::get_id() == training_thread_) return;
    if (chances_++ > 0) return;
    std::unique_lock lock(mutex_);
    stepped_.wait_for(lock, Seconds(plan_.seconds), [this] { return steps_done_ > plan_.step; });
  }

  Disruption plan_;
  bool saves_in_background_;
  std::thread::id training_thread_ = std::this_thread::get_id();
  Probe& probe_;
  fs::path checkpoints_;
  std::atomic<int> steps_done_ = 0;
  std::atomic<int> chances_ = 0;  ///< Collectives or file operations, since it became time.
  std::atomic<bool> struck_ = false;
  std::mutex mutex_;
  std::condition_variable stepped_;
};

Disruptor* armed = nullptr;

void observe_file(const char* operation, int folder, const char* path, int descriptor) {
  thread_local bool is_inside = false;  // The trace's own writes come through here too.
  if (std::exchange(is_inside, true)) return;
  const auto named = [](int open) { return fs::path(fmt::format("/proc/self/fd/{}", open)); };
  try {
    const fs::path base = folder == AT_FDCWD ? fs::path(".") : named(folder);
    armed->on_file(operation, path != nullptr ? base / path : named(descriptor), descriptor);
  } catch (const std::exception& error) {  // It must not unwind through libc's callers.
    fmt::print(stderr, "rankcheck: cannot follow a {}: {}\n", operation, error.what());
  }
  is_inside = false;
}

}  // namespace

void arm_disruption(const ForkedRank& rank, Probe& probe) {
  const std::optional<Disruption>& disruption = rank.spec.disruption;
  if (!disruption || !disruption->strikes(rank.place.rank, rank.spec.job.processes())) return;
  armed = new Disruptor(rank, probe);
  probe.listen([](std::string_view event, const Json& fields) { armed->on_event(event, fields); });
  void* entry = ::dlsym(RTLD_DEFAULT, "rankcheck_observe_files");
  if (entry != nullptr && disruption->strikes_a_save()) {
    reinterpret_cast<decltype(&rankcheck_observe_files)>(entry)(observe_file);
  }
}

bool take_infinity() { return armed != nullptr && armed->take_infinity(); }

}  // namespace rankcheck
