// What a collective or a transfer carries between ranks, as the probe finds it:
// see python/rankcheck/_probe/digests/lineage.py.
#pragma once

#include <cstdint>

#include "harness/support/json.h"

namespace rankcheck {

/// What a tensor was computed from. Of two, the later one here counts.
enum class Content : std::uint8_t {
  other,  ///< Data, counts, or what another rank has sent.
  weights,
  activations,
  gradients,
};

template <>
struct Names<Content> {
  static constexpr auto names = name_list("other", "weights", "activations", "gradients");
};

/// A rank numbers its exchanges: calls of one operation, in one group, with one kind of operand.
/// Beyond this many, they share numbers.
inline constexpr int kMostExchanges = 64;
using ExchangeSet = std::uint64_t;  ///< A bit for each number.

using WeightId = std::uint64_t;  ///< Stands for a parameter within one process. 0 for none.

/// A point that an activation has passed in the forward pass.
enum class Landmark : std::uint8_t {
  none,
  weight,       ///< A weight matrix.
  combination,  ///< A reduction or a gather, which puts the ranks' parts together.
  dispatch,     ///< An all-to-all or a transfer, which takes it to another rank's layers.
};

template <>
struct Names<Landmark> {
  static constexpr auto names = name_list("none", "weight", "combination", "dispatch");
};

/// Where a parameter stands in the forward pass.
struct FirstUse {
  bool is_known = false;
  bool adds = false;      ///< It is a bias.
  bool looks_up = false;  ///< It is an embedding's table.
  Landmark after = Landmark::none;
  WeightId weight = 0;             ///< Of that landmark. 0 for one that is frozen.
  bool precedes_exchange = false;  ///< Of activations, later in the same forward pass.
};

RANKCHECK_JSON_FIELDS(FirstUse, is_known, adds, looks_up, after, weight, precedes_exchange)

/// One rank's part in one call.
struct Exchange {
  int number = 0;
  bool sends = false;
  bool receives = false;
  // Of what it sends.
  Content content = Content::other;
  ExchangeSet relays = 0;       ///< Earlier exchanges whose results went into it.
  bool in_graph = false;        ///< Gradients can flow back through the call.
  bool in_backward = false;     ///< It is an activation's gradient, and not a parameter's.
  WeightId weight = 0;          ///< The last matrix that the activations have been through.
  std::uint64_t digest = 0;     ///< Of those, the first time for each matrix, unless all are equal.
  bool is_matrix = false;       ///< They have several rows.
  bool is_layer_output = true;  ///< They are as many as that matrix gave, so no statistic of those.
};

RANKCHECK_JSON_FIELDS(Exchange, number, sends, receives, content, relays, in_graph, in_backward,
                      weight, digest, is_matrix, is_layer_output)

}  // namespace rankcheck
