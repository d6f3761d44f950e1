// Lines up the ranks' steps as they come in, for the checks that compare ranks.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "harness/watch/data.h"
#include "harness/watch/replicas.h"

namespace rankcheck::watch {

class Comparison {
 public:
  explicit Comparison(int ranks) : ranks_(ranks), data_(ranks) {}

  void add(int rank, const std::shared_ptr<const Step>& step, bool has_subgroups);
  void add(int rank, const FinalWeights& weights);

  DataChecks& data() { return data_; }
  [[nodiscard]] Findings findings() const;

  /// How many steps are held for a rank that has yet to take them.
  [[nodiscard]] std::size_t held_steps() const;

 private:
  using Row = std::vector<std::shared_ptr<const Step>>;  ///< By rank.
  using Ranks = std::pair<int, int>;

  struct Lane {
    std::map<int, Row> rows;  ///< By step.
    std::map<Ranks, ReplicaPair> pairs;
    std::map<int, FinalWeights> final_weights;  ///< By rank.
    int misscaled_steps = 0;                    ///< In a row.
  };

  struct Conclusions {
    Findings findings;
    std::optional<Finding> first_split;
    std::set<Ranks> data_parallel;

    void add(Ranks ranks, const ReplicaPair& pair);
  };

  void compare(Lane& lane, const StepPair& steps, bool has_subgroups);
  void check_mean(Lane& lane, const Row& row);
  void check_devices(const StepPair& steps);

  int ranks_;
  std::map<std::string, Lane> lanes_;  ///< By optimizer.
  DataChecks data_;
  Conclusions concluded_;
};

}  // namespace rankcheck::watch
