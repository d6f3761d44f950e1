// The ranks of one run of a script, and all the checks on them. Its memory does not grow with the
// number of steps: each check takes the events as they come.
#pragma once

#include <rankcheck/job.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/checks/consistency/endings.h"
#include "harness/checks/consistency/files.h"
#include "harness/checks/consistency/learning.h"
#include "harness/checks/consistency/order.h"
#include "harness/checks/consistency/step_matcher.h"
#include "harness/checks/consistency/steps.h"
#include "harness/checks/consistency/traits.h"

namespace rankcheck::watch {

class World {
 public:
  explicit World(int size);

  void add(int rank, const Event& event);

  [[nodiscard]] std::vector<RankState>& ranks() { return ranks_; }
  [[nodiscard]] const std::vector<RankState>& ranks() const { return ranks_; }
  [[nodiscard]] std::vector<Wait> waits() const { return matcher_.waits(); }

  [[nodiscard]] int steps() const { return steps_; }      ///< Of all ranks and optimizers.
  [[nodiscard]] int updates() const { return updates_; }  ///< Those that were not skipped.
  [[nodiscard]] int passes() const { return passes_; }
  [[nodiscard]] const Traits& traits() const { return traits_; }
  [[nodiscard]] std::string parallelism() const;

  [[nodiscard]] const std::vector<StepFigures>& figures() const { return figures_; }

  /// `snapshot` is of this world's ranks, with what is known of their processes filled in.
  [[nodiscard]] std::optional<Breakdown> breakdown(
      const RankSnapshot& snapshot, const std::optional<std::string>& timed_out) const {
    return find_breakdown(snapshot, sites_, timed_out);
  }

  /// Judges everything except how the ranks ended.
  [[nodiscard]] Findings findings(bool broke_off) const;

 private:
  struct Training {
    StepChecks checks;
    std::map<std::string, std::shared_ptr<const Optimizer>> optimizers = {};
    std::vector<Unserved> unserved = {};  ///< As last reported.
    std::shared_ptr<const Step> first_update = {};
    int updates = 0;
  };

  void on(int rank, Milestone milestone);
  void on(int rank, Collective call);
  void on(int rank, const Refusal& refusal);
  void on(int rank, const Optimizer& optimizer);
  void on(int rank, Step step);
  void add_figures(const Step& step);
  [[nodiscard]] std::optional<Finding> never_steps(int rank) const;

  std::vector<RankState> ranks_;
  std::vector<Training> training_;  ///< By rank.
  CollectiveMatcher matcher_;
  CallSites sites_;
  Dataflow dataflow_;
  OrderChecks order_;
  StepMatcher step_matcher_;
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
