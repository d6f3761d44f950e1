// Ranks that train one model agree on its weights, its learning rate and its loss scale.
//
// Not all that two ranks hold under one name is meant to be equal: it may be a shard, or a layer of
// the rank's own. roles.h tells which is which. This follows where they part, and says why.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "harness/checks/consistency/roles.h"
#include "harness/findings/findings.h"
#include "harness/trace/script_events.h"

namespace rankcheck::watch {

/// The same step of one optimizer on two ranks.
struct StepPair {
  int first_rank = 0;  ///< The lower.
  int second_rank = 0;
  std::shared_ptr<const Step> first;
  std::shared_ptr<const Step> second;
};

struct PairConclusion {
  Findings findings = {};
  bool data_parallel = false;  ///< The ranks are to train one model, each on data of its own.
  /// Their gradients or weights show that they communicate, by whatever means.
  bool come_together = false;
  bool has_shards = false;
};

/// Follows one optimizer on two ranks, for as long as it holds the same parameters.
class ReplicaPair {
 public:
  /// `steps` is the first, and is yet to be added.
  explicit ReplicaPair(const StepPair& steps);

  [[nodiscard]] bool continues(const StepPair& steps) const {
    return steps.first->of == start_.first->of && steps.second->of == start_.second->of;
  }

  void add(const StepPair& steps);

  /// Takes in the weights that the two ranks end with.
  void settle(const FinalWeights& first, const FinalWeights& second);

  /// Weights that came together again, as under periodic averaging, were meant to part.
  [[nodiscard]] PairConclusion conclude(const Dataflow& dataflow) const;

 private:
  /// The first step with different weights.
  struct Split {
    StepPair steps;
    bool is_outside_sample = false;  ///< So it may have come about some steps before.
  };

  /// One of the first rank's parameters, and its counterpart.
  struct ParameterPair {
    std::size_t first = 0;
    std::optional<std::size_t> second = {};
    ParameterHistory history = {};
    ExchangeSet gradient_exchanges = 0;  ///< On the first rank.
    bool apart = false;                  ///< After the last step.
    std::set<int> copied_from = {};      ///< The ranks whose values have replaced the other's.
    std::optional<Split> split = {};
    std::optional<StepPair> rate_split = {};

    [[nodiscard]] bool differs(const StepPair& steps, std::vector<Digest> Step::* digests) const;
    void add(const StepPair& steps, const StepPair& last);
  };

  [[nodiscard]] std::vector<ParameterHistory> histories(const Dataflow& dataflow,
                                                        const PairFlow& flow) const;
  [[nodiscard]] Finding explain(const ParameterPair& pair, const PairFlow& flow) const;
  void judge_drift(const ParameterPair& pair, Role role, const PairFlow& flow,
                   Findings& findings) const;
  void judge_model(const PairFlow& flow, Findings& findings) const;

  StepPair start_;
  StepPair last_;
  std::vector<ParameterPair> parameters_;
  std::optional<StepPair> scaler_split_;  ///< In the scale, or in skipping.
  /// By index among `model_parameters`, for those that started equal and differ now.
  std::map<std::size_t, StepPair> model_splits_;
  bool splits_data_ = false;
  bool batches_differ_ = false;
  bool batches_are_same_ = true;
};

}  // namespace rankcheck::watch
