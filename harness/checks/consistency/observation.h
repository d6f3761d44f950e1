// All that is known of one watched case: its copies of the command, their Python processes, and
// the ranks among those. It reads no file and no clock.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/checks/consistency/world.h"

namespace rankcheck::watch {

/// Whether the ranks can still get anywhere.
enum class RunState : std::uint8_t {
  running,
  failing,     ///< Something has failed. Ranks that are at work may yet fail in their own way.
  stopping,    ///< --steps has stopped every rank that can get that far.
  stuck,       ///< Every live rank seems to wait for another, and some do so for a single peer.
  unclear,     ///< The same, but one is on a real GPU, and may only be computing.
  deadlocked,  ///< They all wait in collectives that the traces show cannot complete.
  over,
};

class Observation {
 public:
  explicit Observation(int copies) : copies_(copies) {}

  /// `process` is any number that stands for one trace. Throws on an event that makes no sense.
  void add(int process, const Event& event);
  void process_gone(int process);
  void copy_started(int copy, int pid) { copies_.at(copy).pid = pid; }
  /// `status` is as `waitpid` gives it.
  void copy_ended(int copy, int status, std::string log_tail);
  /// Nothing more can be known, for this reason.
  void abandon(std::string why) { obstacle_ = obstacle_.value_or(std::move(why)); }

  /// The command starts its own ranks, and this copy of it is not needed.
  [[nodiscard]] bool is_surplus(int copy) const { return copies_.at(copy).is_surplus; }
  /// The script failed on looking for torchrun's variables.
  [[nodiscard]] bool wants_launcher() const;
  /// A launch on trial has come to train in one process. See `ScriptSpec::is_on_trial`.
  [[nodiscard]] bool trains_alone() const { return trains_alone_; }
  /// By then it had made a file or a folder, which a second start will find.
  [[nodiscard]] bool has_written() const { return has_written_; }
  [[nodiscard]] RunState state() const;

  [[nodiscard]] Judgement judge(const std::optional<std::string>& timed_out,
                                const Ignored& ignored) const;

  /// Why the ranks did not all end in order, if they did not.
  [[nodiscard]] std::optional<std::string> trouble(
      const std::optional<std::string>& timed_out) const;

  // What the script turned out to do.
  [[nodiscard]] int ranks() const;
  [[nodiscard]] Strategy strategy() const;
  [[nodiscard]] std::string parallelism() const;
  [[nodiscard]] Precision precision() const;
  [[nodiscard]] bool uses_gpus() const;

 private:
  struct Copy {
    int pid = 0;
    std::optional<int> status;
    std::string log_tail;
    bool is_surplus = false;

    [[nodiscard]] bool has_failed() const { return status.value_or(0) != 0 && !is_surplus; }
  };

  struct Process {
    int pid = 0;
    int copy = 0;
    int rank = 0;  ///< Until it has a world, a guess.
    World* world = nullptr;
    std::vector<Event> backlog;     ///< What its world is to hear of, once it has one.
    std::optional<Location> error;  ///< An exception, or an exit that may yet be caught.
    bool has_finished = false;      ///< Its interpreter has run the last `atexit` handler.
    bool is_gone = false;
  };

  void seat(Process& process, int rank, int size);
  [[nodiscard]] RankSnapshot snapshot_of(const World& world) const;
  [[nodiscard]] Location failure_of(int copy) const;
  [[nodiscard]] bool died_in_teardown(int copy) const;
  [[nodiscard]] const World* main_world() const;
  [[nodiscard]] bool was_stopped() const;
  [[nodiscard]] std::optional<Finding> failure_outside_ranks(
      const std::optional<std::string>& timed_out) const;
  [[nodiscard]] std::optional<std::string> find_gap() const;

  std::vector<Copy> copies_;
  std::map<int, Process> processes_;
  std::deque<World> worlds_;  ///< A script may start ranks several times.
  std::optional<std::string> obstacle_;
  int replicas_ = 1;  ///< Under DataParallel.
  bool trains_alone_ = false;
  bool has_written_ = false;
  bool failed_process_is_gone_ = false;
};

}  // namespace rankcheck::watch
