// The Transformer on one device, with nothing split: what every parallel layout must compute.
#pragma once

#include <rankcheck/job.h>
#include <rankcheck/workload.h>

namespace rankcheck {

/// From tokens, [batch, length], to logits, [batch, length, vocabulary].
at::Tensor transformer(const ModelSpec& model, const at::Tensor& tokens,
                       const NamedTensors& weights);

}  // namespace rankcheck
