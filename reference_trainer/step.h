// The work of one device on one batch: the part of training that knows nothing of other devices.
#pragma once

#include <ATen/core/ivalue.h>
#include <rankcheck/job.h>
#include <rankcheck/workload.h>

#include <functional>
#include <string>

#include "reference_trainer/loader.h"

namespace reference {

using Dictionary = c10::Dict<std::string, at::Tensor>;

/// Runs the model with `weights` on a batch that is on their device. Returns the mean loss over
/// the batch's targets, either bare or in a `Dictionary` with the keys "loss" and "logits".
using Step = std::function<c10::IValue(const rankcheck::Samples& batch,
                                       const rankcheck::NamedTensors& weights)>;

Step make_step(rankcheck::Model& model, rankcheck::Precision precision, rankcheck::StepOutput form);

/// The loss in either form of a step's output.
at::Tensor loss_of(const c10::IValue& output);

/// Needs the dictionary form.
at::Tensor logits_of(const c10::IValue& output);

/// What a micro-batch's loss is multiplied by, so that the ranks' mean gradient is that of the mean
/// loss over all targets of the step.
double loss_weight(const rankcheck::Job& job, const rankcheck::Samples& micro_batch,
                   const Window& window);

}  // namespace reference
