// Ranks that train one model agree on its weights, its learning rate and its loss scale.
//
// Not all that two ranks hold under one name is meant to be equal: it may be a shard, or a model of
// the rank's own. DDP, FSDP and DTensors declare which is which. Any other parameter counts as a
// replica only on evidence; see `ReplicaPair::is_replicated`.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "harness/watch/events.h"
#include "harness/watch/findings.h"

namespace rankcheck::watch {

/// The same step of one optimizer on two ranks.
struct StepPair {
  int first_rank = 0;  ///< The lower.
  int second_rank = 0;
  std::shared_ptr<const Step> first;
  std::shared_ptr<const Step> second;
};

/// Follows one optimizer on two ranks, for as long as it holds the same parameters.
class ReplicaPair {
 public:
  /// `steps` is the first, and is yet to be added.
  explicit ReplicaPair(const StepPair& steps);

  [[nodiscard]] bool continues(const StepPair& steps) const {
    return steps.first->of == start_.first->of && steps.second->of == start_.second->of;
  }

  /// `has_subgroups`: some collective has been among a part of the ranks.
  void add(const StepPair& steps, bool has_subgroups);

  /// Takes in the weights that the two ranks end with.
  void settle(const FinalWeights& first, const FinalWeights& second);

  /// The ranks train one model.
  [[nodiscard]] bool is_coupled() const;
  /// Each is to train it on data of its own.
  [[nodiscard]] bool is_data_parallel() const;

  /// The first thing that set them apart. Weights that came together again, as under periodic
  /// averaging, were meant to part.
  [[nodiscard]] std::optional<Finding> finding() const;

 private:
  struct Track {
    bool comparable = false;
    bool started_equal = false;
    bool trained = false;        ///< Both ranks had a gradient for it at some step.
    bool gradients_met = false;  ///< They were equal, and not zero, at some step.
    bool apart = false;          ///< After the last step.
    bool healed = false;
    std::optional<StepPair> split;  ///< The first step with different weights.
  };

  [[nodiscard]] bool is_replicated(std::size_t index) const;
  [[nodiscard]] bool is_partner(std::size_t index) const;
  [[nodiscard]] std::optional<Finding> weights_finding() const;
  [[nodiscard]] Finding explain(std::size_t index) const;

  StepPair start_;
  StepPair last_;
  std::vector<Track> tracks_;  ///< By parameter. Empty if the optimizers are not alike.
  bool started_alike_ = true;
  bool claims_data_parallel_ = false;  ///< By a sampler, or by a wrapper round other parameters.
  bool model_parallel_ = false;
  bool has_subgroups_ = false;
  std::vector<std::optional<StepPair>> rate_splits_;  ///< By parameter group.
  std::optional<StepPair> scaler_split_;              ///< In the scale, or in skipping.
};

}  // namespace rankcheck::watch
