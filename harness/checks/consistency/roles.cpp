#include "harness/checks/consistency/roles.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "harness/support/has.h"

namespace rankcheck::watch {
namespace {

class Inference {
 public:
  explicit Inference(const PairEvidence& evidence)
      : seen_(evidence), flow_(evidence.flow), parameters_(evidence.optimizer.parameters) {
    for (std::size_t i = 0; i < seen_.histories.size(); ++i) {
      const Parameter& parameter = parameters_[i];
      const ParameterHistory& history = seen_.histories[i];
      const bool is_partner = has(parameter.partners, seen_.second_rank);
      const bool is_data_partner = has(parameter.data_partners, seen_.second_rank);
      declares_data_parallel_ |= is_data_partner;
      declares_model_parallel_ |= is_partner && !is_data_partner;
      started_alike_ &= (history.comparable && history.started_equal) || is_declared(parameter);
      any_matched_ |= history.gradients_matched;
      any_rejoined_ |= history.rejoined;
    }
  }

  [[nodiscard]] Role role_of(std::size_t index) const {
    const Parameter& parameter = parameters_[index];
    const ParameterHistory& history = seen_.histories[index];
    const bool is_tied = starts_as_copy(parameter, history) && history.seems_tied;
    const bool is_in_stages = shares_activations() && are_stages();
    if (is_tied && is_in_stages) return Role::replica;
    if (!history.comparable) return Role::own;
    if (is_declared(parameter)) return declared_role(parameter, history);
    if (starts_as_copy(parameter, history) && computes_the_same(parameter)) {
      return Role::copied_shard;
    }
    if (history.gradients_matched) {
      // Shards can have equal gradients too, if each is a bias that goes into one sum over the
      // ranks.
      const FirstUse& use = parameter.first_use;
      const bool is_part_of_sum =
          flow_.has(Traffic::sums) && (!use.is_known || (use.adds && use.precedes_exchange));
      return history.started_equal || !is_part_of_sum ? Role::replica : Role::shard;
    }
    if (!shares_activations()) return role_side_by_side(parameter, history);
    if (is_in_stages) return Role::own;
    if (!history.started_equal) return role_if_started_apart(parameter);
    return parameter.random ? role_if_random_and_equal(parameter) : role_by_place(parameter);
  }

  [[nodiscard]] bool is_data_parallel(std::span<const Role> roles) const {
    if (declares_data_parallel_) return true;
    if (declares_model_parallel_) return false;
    // Ranks that split only their experts split the data too.
    if (flow_.has(Traffic::dispatch) && flow_.has(Traffic::gradients) &&
        !flow_.has(Traffic::sums) && !flow_.has(Traffic::gathers)) {
      return std::ranges::count(roles, Role::shard) > 0;
    }
    // Ranks that gather each other's features, and average their gradients, do not split a model.
    if (shares_activations()) return gathers_across_replicas() && !flow_.identical.empty();
    const bool has_replicas = std::ranges::count(roles, Role::replica) > 0;
    return flow_.shares_state() || (has_replicas && !seen_.is_model_parallel);
  }

 private:
  /// A wrapper over a part of the ranks says nothing of the others.
  [[nodiscard]] bool is_declared(const Parameter& parameter) const {
    return parameter.replicas &&
           (parameter.replicas->empty() || has(parameter.partners, seen_.second_rank));
  }

  [[nodiscard]] bool shares_activations() const {
    const bool is_only_flow =
        flow_.has(Traffic::detached) && !flow_.shares_state() && !declares_data_parallel_;
    return flow_.share_activations || declares_model_parallel_ || is_only_flow;
  }

  [[nodiscard]] bool splits_layers() const {
    return flow_.has(Traffic::sums) || flow_.has(Traffic::dispatch);
  }

  [[nodiscard]] bool are_stages() const {
    return seen_.is_pipelined && !splits_layers() && !flow_.has(Traffic::gathers) &&
           !declares_model_parallel_;
  }

  [[nodiscard]] bool gathers_across_replicas() const {
    return flow_.has(Traffic::gradients) && !splits_layers();
  }

  static bool starts_as_copy(const Parameter& parameter, const ParameterHistory& history) {
    return history.started_equal && parameter.random;
  }

  /// Copies that are given the same input stay equal, and would pass for replicas. They show by
  /// sending the same outputs. A router's mean probabilities may be the same too, but are a vector.
  [[nodiscard]] bool computes_the_same(const Parameter& parameter) const {
    return flow_.identical.contains(parameter.id) && shares_activations() &&
           !gathers_across_replicas() && (flow_.sends_identical_matrices || started_alike_);
  }

  /// Experts that are loaded from a checkpoint may be copies of one trained layer, on purpose.
  [[nodiscard]] Role declared_role(const Parameter& parameter,
                                   const ParameterHistory& history) const {
    if (has(*parameter.replicas, seen_.second_rank)) return Role::replica;
    if (!has(parameter.partners, seen_.second_rank)) return Role::own;
    return starts_as_copy(parameter, history) && !seen_.optimizer.follows_load ? Role::copied_shard
                                                                               : Role::shard;
  }

  [[nodiscard]] Role role_side_by_side(const Parameter& parameter,
                                       const ParameterHistory& history) const {
    if (!seen_.same_rates && !flow_.has(Traffic::gradients)) return Role::own;
    // Under gossip or elastic averaging, the weights pull at each other and are never equal.
    if (flow_.shares_only_weights() && !any_rejoined_ && !declares_data_parallel_) {
      return history.overwritten ? Role::replica : Role::unknown;
    }
    // On a grid of data and model parallelism, these two differ along both axes.
    if (seen_.is_model_parallel && !flow_.shares_state()) {
      return starts_as_copy(parameter, history) && !seen_.is_pipelined ? Role::replica : Role::own;
    }
    if (starts_as_copy(parameter, history)) {
      return is_sharded_by_hand(history) && !seen_.optimizer.follows_load ? Role::copied_shard
                                                                          : Role::replica;
    }
    if (history.gradient_received) {
      if (!parameter.in_model || flow_.has(Traffic::weights)) return Role::shard;
      if (started_alike_) return Role::replica;
      return seen_.is_model_parallel ? Role::shard : Role::unknown;
    }
    if (started_alike_) return Role::replica;
    if (!history.trained || (seen_.is_model_parallel && seen_.is_pipelined)) return Role::own;
    const bool is_beside_replicas =
        declares_data_parallel_ || (any_matched_ && flow_.has(Traffic::gradients));
    return is_beside_replicas || seen_.splits_data ? Role::replica : Role::own;
  }

  /// The ranks gather its parts for the forward pass, and each gets back a gradient of its own.
  [[nodiscard]] bool is_sharded_by_hand(const ParameterHistory& history) const {
    return history.trained && history.gradient_received && flow_.has(Traffic::weights) &&
           !any_rejoined_;
  }

  /// Ranks that only look at each other's outputs, for batches of their own, may hold shards. They
  /// may as well have forgotten DDP.
  [[nodiscard]] Role role_if_started_apart(const Parameter& parameter) const {
    if (declares_model_parallel_) return parameter.shape.size() > 1 ? Role::unknown : Role::shard;
    const FirstUse& use = parameter.first_use;
    // Its outputs go to the loss and to no other rank. If it is a shard, the gradient of its input
    // has to be reduced.
    if (splits_layers() && use.is_known && !use.precedes_exchange) {
      return flow_.has(Traffic::backward) ? Role::unknown : Role::replica;
    }
    if (splits_layers() || is_between_gather_and_reduction(use.adds ? use.weight : parameter.id)) {
      return Role::shard;
    }
    if (seen_.batches_differ || declares_data_parallel_) return Role::unknown;
    return flow_.has(Traffic::backward) ? Role::shard : Role::own;
  }

  /// It is like a classifier whose classes are split: all ranks' features go in, and scores are
  /// reduced.
  [[nodiscard]] bool is_between_gather_and_reduction(WeightId matrix) const {
    const auto found = std::ranges::find(parameters_, matrix, &Parameter::id);
    return found != parameters_.end() && found->first_use.after == Landmark::combination &&
           flow_.summed.contains(matrix);
  }

  /// Whether it is a replica or a shard, it must not drift apart. The choice only words the
  /// finding.
  [[nodiscard]] Role role_if_random_and_equal(const Parameter& parameter) const {
    if (flow_.has(Traffic::dispatch) && seen_.optimizer.follows_load) return Role::unknown;
    const bool is_expert = parameter.first_use.after == Landmark::dispatch &&
                           parameter.first_use.precedes_exchange && flow_.has(Traffic::dispatch) &&
                           (any_matched_ || declares_data_parallel_);
    const bool is_summed = flow_.has(Traffic::sums) && flow_.summed.contains(parameter.id);
    return is_expert || is_summed ? Role::copied_shard : Role::replica;
  }

  [[nodiscard]] Role role_by_place(const Parameter& parameter) const {
    const FirstUse& use = parameter.first_use;
    const std::vector<std::int64_t>& shape = parameter.shape;
    const std::int64_t count = std::reduce(shape.begin(), shape.end(), 1L, std::multiplies());
    if (count == 1) return Role::replica;
    if (use.after == Landmark::weight && !is_replicated_matrix(use.weight)) {
      // A norm here may be one for each shard's features, or one that all heads share.
      if (use.adds) return Role::shard;
      return flow_.summed.contains(parameter.id) ? Role::shard : Role::unknown;
    }
    if (started_alike_ && any_matched_) return Role::replica;  // Nothing is sharded.
    if (!use.is_known || use.after == Landmark::dispatch) return Role::unknown;
    return shape.size() == 1 && spans_all_features(count) ? Role::replica : Role::unknown;
  }

  [[nodiscard]] bool is_replicated_matrix(WeightId id) const {
    const auto found = std::ranges::find(parameters_, id, &Parameter::id);
    if (id == 0 || found == parameters_.end()) return false;
    const ParameterHistory& history = seen_.histories[found - parameters_.begin()];
    return history.started_equal && (found->random || history.gradients_matched);
  }

  /// A reduce-scatter may split the features and not the sequence. No matrix is that narrow then.
  [[nodiscard]] bool spans_all_features(std::int64_t count) const {
    bool has_matrices = false;
    for (const Parameter& each : parameters_) {
      if (each.shape.size() < 2) continue;
      if (std::ranges::count(each.shape, count) > 0) return true;
      has_matrices = true;
    }
    return !has_matrices;
  }

  const PairEvidence& seen_;
  const PairFlow& flow_;
  const std::vector<Parameter>& parameters_;
  bool declares_data_parallel_ = false;
  bool declares_model_parallel_ = false;
  bool started_alike_ = true;  ///< All that is not declared started equal.
  bool any_matched_ = false;
  bool any_rejoined_ = false;
};

}  // namespace

PairRoles infer_roles(const PairEvidence& evidence) {
  const Inference inference(evidence);
  PairRoles inferred;
  for (std::size_t i = 0; i < evidence.histories.size(); ++i) {
    inferred.roles.push_back(inference.role_of(i));
  }
  inferred.data_parallel = inference.is_data_parallel(inferred.roles);
  return inferred;
}

}  // namespace rankcheck::watch
