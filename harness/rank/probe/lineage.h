// Follows what each tensor was computed from, so that `watch` can tell what a script's ranks send
// each other, and what becomes of it.
//
// A collective of hand-written tensor parallelism looks just like one that gathers logits for a
// log. They differ in where the result goes: the first feeds the loss, and the second does not. So
// every operator passes its inputs' lineage on to its outputs. A lineage belongs to a storage, and
// views share it. It only ever grows, so it may name too much but not too little.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "harness/trace/exchange.h"

namespace rankcheck {

/// The last weight matrix that an activation has been through, or the last collective.
struct Origin {
  Landmark landmark = Landmark::none;
  WeightId weight = 0;        ///< 0 for one that is frozen.
  std::uint64_t time = 0;     ///< Of two origins, the later counts.
  std::int64_t elements = 0;  ///< Of what the matrix gave.
};

struct Lineage {
  Content content = Content::other;
  ExchangeSet exchanges = 0;  ///< Those whose results went into it.
  Origin origin = {};
  bool in_graph = false;  ///< Autograd has recorded how it was computed.

  void merge(const Lineage& other);
};

/// Following costs each operator a few microseconds. A forked child does not follow.
void follow_lineage(bool is_wanted);
bool is_following_lineage();

Lineage lineage_of(const at::Tensor& tensor);
void add_lineage(const at::Tensor& tensor, const Lineage& lineage);

/// An origin that is later than all before it.
Origin new_origin(Landmark landmark, WeightId weight = 0);

/// Where the forward pass first applied this weight to an activation.
FirstUse first_use_of(WeightId weight);

/// Tells the first uses of this forward pass that an exchange of activations has come after them.
void note_exchange_of_activations();

/// The thread is computing a gradient, as opposed to handling a parameter's finished one.
bool is_inside_backward_node();

/// With fewer elements than this, a tensor is a loss, a norm or a count.
inline constexpr std::int64_t kFewestActivations = 4;

}  // namespace rankcheck
