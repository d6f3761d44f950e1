// Lines up the ranks' steps as they come in, for the checks that compare ranks.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "harness/checks/consistency/data.h"
#include "harness/checks/consistency/replicas.h"

namespace rankcheck::watch {

class StepMatcher {
 public:
  using Ranks = std::pair<int, int>;  ///< The lower first.

  struct Conclusions {
    Findings findings;
    std::set<Ranks> data_parallel;
    std::set<Ranks> come_together;  ///< As a `PairConclusion` has it.
    /// A rank, one that a wrapper says it works with, and whether they split the data.
    std::set<std::tuple<int, int, bool>> declared_partners;
    bool has_shards = false;

    void add(Ranks ranks, const PairConclusion& pair);
  };

  explicit StepMatcher(int ranks) : ranks_(ranks), data_(ranks) {}

  void add(int rank, const Optimizer& optimizer);
  void add(int rank, const std::shared_ptr<const Step>& step, const Dataflow& dataflow);
  void add(int rank, const FinalWeights& weights);

  DataChecks& data() { return data_; }
  [[nodiscard]] Conclusions conclude(const Dataflow& dataflow) const;

  /// How many steps are held for a rank that has yet to take them.
  [[nodiscard]] std::size_t held_steps() const;

 private:
  using Row = std::vector<std::shared_ptr<const Step>>;  ///< By rank.

  struct OptimizerSteps {
    std::map<int, Row> rows;  ///< By step.
    std::map<Ranks, ReplicaPair> pairs;
    std::map<int, FinalWeights> final_weights;  ///< By rank.
    int misscaled_steps = 0;                    ///< In a row.
  };

  void compare(OptimizerSteps& held, const StepPair& steps, const Dataflow& dataflow);
  void check_mean(OptimizerSteps& held, const Row& row, const Dataflow& dataflow);
  void check_devices(const StepPair& steps);

  int ranks_;
  std::map<std::string, OptimizerSteps> optimizers_;  ///< By optimizer.
  DataChecks data_;
  Conclusions concluded_;
};

}  // namespace rankcheck::watch
