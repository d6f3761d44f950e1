// The ranks of one run of a script, and all the checks on them. Its memory does not grow with the
// number of steps: each check takes the events as they come.
#pragma once

#include <rankcheck/job.h>

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "harness/checks/consistency/comparison.h"
#include "harness/checks/consistency/learning.h"
#include "harness/checks/consistency/steps.h"
#include "harness/checks/consistency/traits.h"
#include "harness/checks/liveness/calls.h"
#include "harness/checks/liveness/endings.h"
#include "harness/checks/liveness/files.h"

namespace rankcheck::watch {

/// The checks and kinds that --ignore names, as "data" or "data/same-order".
using Ignored = std::set<std::string>;

class World {
 public:
  explicit World(int size);

  void add(int rank, const Json& event);

  [[nodiscard]] std::vector<RankState>& ranks() { return ranks_; }
  [[nodiscard]] const std::vector<RankState>& ranks() const { return ranks_; }
  [[nodiscard]] const CallLog& calls() const { return calls_; }

  [[nodiscard]] int steps() const { return steps_; }      ///< Of all ranks and optimizers.
  [[nodiscard]] int updates() const { return updates_; }  ///< Those that were not skipped.
  [[nodiscard]] int passes() const { return passes_; }
  [[nodiscard]] const Traits& traits() const { return traits_; }
  [[nodiscard]] std::string parallelism() const;

  /// `ranks` are this world's, with what is known of their processes filled in.
  [[nodiscard]] Judgement judge(std::span<const RankState> ranks,
                                const std::optional<std::string>& timed_out,
                                const Ignored& ignored) const;

 private:
  struct Training {
    StepChecks checks;
    std::map<std::string, std::shared_ptr<const Optimizer>> optimizers = {};
    std::vector<Unserved> unserved = {};  ///< As last reported.
    std::shared_ptr<const Step> first_update = {};
    int updates = 0;
  };

  void add_step(int rank, Step step);
  void add_figures(const Step& step);
  [[nodiscard]] std::optional<Finding> never_steps(int rank) const;
  [[nodiscard]] Findings judge_training(bool broke_off) const;

  std::vector<RankState> ranks_;
  std::vector<Training> training_;  ///< By rank.
  CallLog calls_;
  Comparison comparison_;
  FileChecks files_;
  LearningChecks learning_;
  Traits traits_;
  bool has_process_group_ = false;
  int steps_ = 0;
  int updates_ = 0;
  int passes_ = 0;
  std::vector<StepFigures> figures_;
  int figure_stride_ = 1;
};

}  // namespace rankcheck::watch
