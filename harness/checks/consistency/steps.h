// The checks that need one rank's steps alone: what becomes of a gradient on its way to the update.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "harness/findings/findings.h"
#include "harness/trace/script_events.h"

namespace rankcheck::watch {

class StepChecks {
 public:
  explicit StepChecks(int rank) : rank_(rank) {}

  void add(const Step& step);

  /// `ran_out` means that the script ended by itself, and was not stopped.
  void add(std::span<const Unserved> parameters, bool ran_out);

  [[nodiscard]] Findings findings() const;

 private:
  /// Consecutive steps that show something which is sound if it happens now and then.
  struct Streak {
    int length = 0;
    int first_step = 0;

    /// Returns whether it is a habit by now.
    bool extend(const Step& step, bool shows);
  };

  struct History {
    Streak discarding;
    Streak scheduling;
    Streak evaluating;
    bool had_rate = false;
    int steps_since_rate_ran_out = 0;
    bool trains_in_eval_mode = false;  ///< It did so before any evaluation, so on purpose.
  };

  void note(const Step& step, Finding finding);
  void check_clearing(const Step& step, History& history);
  void check_loss_scale(const Step& step);
  void check_finiteness(const Step& step);
  void check_schedule(const Step& step, History& history);
  void check_mode(const Step& step, History& history);

  int rank_;
  std::map<std::string, History> histories_;
  Findings findings_;
  std::optional<Finding> early_schedule_;
  bool schedule_ran_out_ = false;  ///< It is too short for the steps that it has been given.
  std::set<Source> fed_;           ///< The lines of the optimizers that have found a gradient.
};

}  // namespace rankcheck::watch
