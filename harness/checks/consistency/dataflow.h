// What flows between each two ranks: which of the things that one sends the other really uses.
//
// A call counts once its halves are matched, and the receiver has shown that the result went into
// a backward pass or into a gradient. So a gather for a log does not count, and nor does a
// broadcast of data.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "harness/trace/script_events.h"

namespace rankcheck::watch {

enum class Traffic : std::uint8_t {
  weights,    ///< After the first step, so not their first broadcast.
  gradients,  ///< Of parameters.
  /// Activations that no gradient flows back through, such as running statistics or soft targets.
  detached,
  // Through these, the ranks share the work on a batch.
  sums,       ///< Partial results are added up, as in tensor parallelism.
  dispatch,   ///< An all-to-all, as to experts.
  gathers,    ///< They are collected or broadcast, or their statistics are reduced.
  transfers,  ///< Sends and receives.
  backward,   ///< Their gradients.
};

/// Between two ranks.
struct PairFlow {
  std::set<Traffic> traffic = {};  ///< Directly between the two, in either direction.
  /// Activations pass between them, if only by way of other ranks.
  bool share_activations = false;
  // These describe the first rank's weight matrices.
  std::set<WeightId> summed = {};     ///< Those whose outputs, or their statistics, are reduced.
  std::set<WeightId> identical = {};  ///< Those whose outputs were the other's, bit for bit.
  bool sends_identical_matrices = false;

  [[nodiscard]] bool has(Traffic kind) const { return traffic.contains(kind); }
  [[nodiscard]] bool shares_only_weights() const {
    return has(Traffic::weights) && !has(Traffic::gradients) && !has(Traffic::backward);
  }
  [[nodiscard]] bool shares_state() const {
    return has(Traffic::weights) || has(Traffic::gradients);
  }
};

/// Sets of ranks, each connected by some relation.
class Components {
 public:
  explicit Components(int ranks);

  void join(int first, int second);
  [[nodiscard]] bool together(int first, int second) const {
    return labels_.at(first) == labels_.at(second);
  }

 private:
  std::vector<int> labels_;
};

class Dataflow {
 public:
  explicit Dataflow(int ranks) : ranks_(ranks), by_activations_(ranks) {}

  /// Two matched halves of a call, of which the first may send to the second.
  void add(int sender, const Collective& sent, int receiver, const Collective& received);
  void add(int rank, const Step& step);

  /// `first` is the lower.
  [[nodiscard]] PairFlow between(int first, int second) const;

  /// Some two ranks have this between them.
  [[nodiscard]] bool has(Traffic kind) const { return all_traffic_.contains(kind); }
  [[nodiscard]] bool has_activations() const {
    return all_traffic_.upper_bound(Traffic::detached) != all_traffic_.end();
  }

  [[nodiscard]] ExchangeSet exchanges_between(int sender, int receiver) const;

  /// The exchanges by which the rank gets parameters' gradients, and not activations'.
  [[nodiscard]] ExchangeSet reductions_of(int rank) const;

  /// Some two ranks exchange gradients, and share no activations.
  [[nodiscard]] bool has_replicas_of_model() const;

  /// Some rank is a stage of a pipeline.
  [[nodiscard]] bool is_pipelined() const;

  /// The rank starts backward passes from a gradient that it is given, as a stage does.
  [[nodiscard]] bool is_given_gradients(int rank) const {
    return ranks_.at(rank).is_given_gradients;
  }

 private:
  struct Receipt {
    std::set<std::pair<int, Traffic>> from;  ///< By sender.
    Content content = Content::other;
  };

  struct Rank {
    std::map<int, Receipt> receipts;       ///< By the exchange's number.
    std::map<int, ExchangeSet> by_sender;  ///< Whatever they carry.
    ExchangeSet used = 0;
    bool is_given_gradients = false;
    bool transfers_activations = false;
    bool is_sent_activations = false;
  };

  [[nodiscard]] Content content_of(int sender, const Exchange& exchange) const;
  void connect(int sender, int receiver, Traffic traffic);

  std::vector<Rank> ranks_;
  std::map<std::pair<int, int>, PairFlow> flows_;
  std::set<Traffic> all_traffic_;
  Components by_activations_;
};

}  // namespace rankcheck::watch
