// Tells, parameter by parameter, what two ranks mean by holding it under one name.
//
// DDP, FSDP and DTensors declare it. For any other parameter, the evidence is weighed in order:
//
//  1. A gradient that was once equal on the two ranks shows a replica.
//  2. Ranks that share no activations work side by side on one model. They hold replicas, unless
//     each is handed its own part of the gradient, as by a sharded optimizer.
//  3. The stages of a pipeline hold different layers, but for tied embeddings.
//  4. Other ranks that share activations hold shards where values start different before an
//     exchange, and replicas where they start equal. A constant, such as a LayerNorm's ones, goes
//     by its place: between a sharded matrix and the next reduction it is a shard, and elsewhere a
//     replica.
//
// What none of these settles is `unknown`. If such a parameter comes to differ, there is no
// verdict.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "harness/checks/consistency/dataflow.h"
#include "harness/trace/script_events.h"

namespace rankcheck::watch {

enum class Role : std::uint8_t {
  replica,
  shard,
  copied_shard,  ///< A shard that starts with the other rank's random values.
  own,           ///< A part of another layer, or of another model.
  unknown,
};

/// What has been seen of one parameter on two ranks.
struct ParameterHistory {
  bool comparable = false;  ///< The second rank has one of its name and shape.
  bool started_equal = false;
  /// One rank has sent it to the other, or only one looks tokens up in it. So it is not equal by a
  /// shared seed.
  bool seems_tied = false;
  bool trained = false;            ///< Both ranks had a gradient for it at some step.
  bool gradients_matched = false;  ///< Those were equal, and not zero, at some step.
  bool gradient_received = false;  ///< They had come from an exchange of parameters' gradients.
  bool rejoined = false;           ///< It was apart once, and was then averaged or the like.
  bool overwritten = false;        ///< It was apart once, and was then given one rank's values.
};

/// One optimizer on two ranks.
struct PairEvidence {
  const Optimizer& optimizer;  ///< The first rank's.
  std::span<const ParameterHistory> histories;
  int second_rank = 0;
  PairFlow flow = {};
  bool is_model_parallel = false;  ///< Some ranks share activations, if not these two.
  bool is_pipelined = false;
  bool same_rates = true;  ///< At the start. A sweep gives each rank a rate of its own.
  bool batches_differ = false;
  bool splits_data = false;  ///< A sampler gives each rank a part, and no model is wrapped.
};

struct PairRoles {
  std::vector<Role> roles;     ///< By parameter.
  bool data_parallel = false;  ///< The ranks are to train one model, each on data of its own.
};

PairRoles infer_roles(const PairEvidence& evidence);

}  // namespace rankcheck::watch
