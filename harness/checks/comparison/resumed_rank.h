// The rules of resume.h, for one rank. An index is a place among the updates after the checkpoint.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/checks/comparison/items.h"
#include "harness/checks/comparison/resume.h"

namespace rankcheck::compare {

/// The likely cause, if a generator's state differs.
std::string advice_on(const std::string& generator);

class ResumedRank {
 public:
  ResumedRank(const ResumeRuns& runs, int rank, Findings& findings);

  /// The restored state, the inputs, the rates and the number of steps.
  void judge_exactly();

  /// Whether the rank's first update has the weights and the inputs of the uninterrupted run.
  [[nodiscard]] bool starts_alike() const { return starts_alike_; }

  /// Checks the buffers and the random state, which show in the first pass. All ranks must start
  /// alike.
  void judge_first_pass();

  /// False beyond the last update.
  [[nodiscard]] bool has_same_weights(int index) const;

  /// The first `identical` updates start from the same weights in both runs, on all ranks.
  void judge_within_rounding(int identical, std::vector<std::string>& notes);

 private:
  using List = Items Update::*;

  void note(const char* kind, int index, Finding finding);
  void cannot_tell(const std::string& why);
  bool judge_tensors(List list);
  void judge_optimizer_state(int index);
  void judge_numbers(int index, List list, const char* kind, const char* likely);
  void judge_inputs(int index);
  void judge_forecasts();
  void judge_step_count();
  void judge_excess(const Excess& excess, Quantity quantity, int identical);
  void judge_losses(int identical);

  /// The nudged run's list at that update, or an empty one if it has ended.
  [[nodiscard]] const Items& nudged(int index, List list) const;
  /// Finds a generator that most updates draw from, and that differs between the runs at that
  /// update.
  [[nodiscard]] std::optional<std::string> lost_generator(int index) const;
  [[nodiscard]] std::string or_for_want_of_seed(std::string likely) const;

  const ResumeRuns& runs_;
  int rank_;
  Findings& findings_;
  const std::vector<Update>& expected_;
  const std::vector<Update>& observed_;
  int common_;  ///< How many updates both have.
  bool starts_alike_ = false;
  bool has_other_inputs_ = false;
  bool has_other_rates_ = false;
};

}  // namespace rankcheck::compare
