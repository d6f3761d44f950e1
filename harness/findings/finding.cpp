#include "harness/findings/finding.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "harness/findings/compare_kinds.h"
#include "harness/findings/hardware_kinds.h"
#include "harness/findings/stream_kinds.h"
#include "harness/findings/watch_kinds.h"

namespace rankcheck {
namespace {

using enum Check;

constexpr auto kKinds = std::to_array<Kind>({
    {completion, "crash", "A rank threw an error, exited with a failure or died of a signal"},
    {completion, "early-exit", "A rank exited with status 0 before its trainer returned"},
    {completion, "hang", "Ranks wait in collectives that can never complete"},
    {completion, "timeout", "A rank was still running at the deadline"},
    {completion, "runaway", "A rank was stopped for what it wrote or the memory that it took"},
    {completion, "false-success",
     "A rank ended as if all were well, although a disruption cut training short"},
    {loss, "not-scalar", "The logged loss has more than one element, or none"},
    {loss, "non-finite", "The model's loss or the logged loss is infinite or NaN"},
    {loss, "scaled", "The logged loss carries the loss scale, the world size or the accumulation"},
    {loss, "wrong", "The logged loss is not that of the step, the rank or a micro-batch"},
    {loss, "forward", "The model's loss is not the oracle's for the same weights and samples"},
    {gradient, "scaled",
     "The gradient, or in a split model a part of it, is a multiple of the oracle's"},
    {gradient, "unsynchronized", "The gradient is that of the rank's own samples alone"},
    {gradient, "mean-of-means", "Batches with unequal numbers of targets were weighted equally"},
    {gradient, "missing", "A parameter that the step used has no gradient"},
    {gradient, "unexpected", "A parameter that is frozen, or that no rank used, has a gradient"},
    {gradient, "non-finite", "The optimizer consumed an infinity or a NaN"},
    {gradient, "wrong", "The gradient differs from the oracle's in another way"},
    {update, "wrong", "The new weights or optimizer state do not follow from the gradient"},
    {update, "learning-rate", "The learning rate is not the schedule's"},
    {update, "loss-scale",
     "An fp16 loss is not scaled, or its scale is stuck or moves the wrong way"},
    {update, "changed-between-steps", "Weights or optimizer state changed outside a step"},
    {update, "buffers", "BatchNorm's running statistics do not follow from the global batch"},
    {update, "partial-skip", "Some ranks skipped a step that others took"},
    {update, "needless-skip", "A step was skipped although nothing overflows at its loss scale"},
    {replicas, "weights", "The ranks' weights or buffers differ"},
    {replicas, "optimizer-state", "The ranks' optimizer states differ"},
    {replicas, "learning-rate", "The ranks' learning rates differ"},
    {replicas, "loss-scale", "The ranks' loss scales differ"},
    {placement, "wrong-device", "A weight, gradient, state or batch is not on the rank's device"},
    {placement, "wrong-dtype", "The model or the optimizer does not work in the job's precision"},
    {placement, "collective-operand", "A collective got a tensor from the host or another device"},
    {placement, "idle-device", "A device of a data-parallel process did not do its share"},
    {placement, "shards", "The ranks' shards of a tensor overlap, or leave a part of it out"},
    {placement, "not-sharded",
     "The job shards the optimizer or splits the model, and each rank has all of it"},
    {collectives, "mismatch", "The ranks disagree on a collective's operation, shapes or dtypes"},
    {collectives, "missing", "A rank finished without a collective that its peers issued"},
    {metrics, "summed", "A metric is the ranks' sum where their mean was due"},
    {metrics, "one-shard", "A metric is that of one rank's samples"},
    {metrics, "mean-of-shards", "A metric is the mean of the ranks' metrics, not the whole set's"},
    {metrics, "missing", "A metric that the job asks for was never reported"},
    {metrics, "wrong", "A metric differs from the oracle's in another way"},
    {data, "step-count", "The run has more or fewer steps than the job"},
    {data, "batch-size", "A step's micro-batches are not of the job's number and size"},
    {data, "duplicated", "An epoch used a sample more than once, other than to pad its last step"},
    {data, "missed", "An epoch left samples out"},
    {data, "not-shared", "Ranks that hold parts of one model trained on different samples"},
    {data, "unknown-sample", "A step trained on a sample that is not in the training set"},
    {data, "reordered", "Data that the job keeps in order was shuffled"},
    {data, "not-shuffled", "Data that the job shuffles came in its stored order"},
    {data, "same-order", "An epoch repeated the order of the one before"},
    {data, "seed-ignored", "Another seed gave the same order"},
    {data, "not-augmented", "Inputs that the job augments reached the model as they are stored"},
    {data, "same-noise", "Two micro-batches were augmented with the same random numbers"},
    {checkpoint, "missing", "A checkpoint that is due was not saved"},
    {checkpoint, "names-differ", "The ranks disagree on a checkpoint's path"},
    {checkpoint, "misnamed",
     "A checkpoint's name is not the job's, or after a resume is another step's"},
    {checkpoint, "several-writers", "More than one rank wrote a file"},
    {checkpoint, "torn",
     "A checkpoint is cut off, or a disruption left a part of one under its name"},
    {checkpoint, "stale", "A checkpoint lacks the weights or optimizer state of its step"},
    {resume, "weights", "The resumed weights are not the saved ones"},
    {resume, "optimizer-state", "The resumed optimizer state is not the saved one"},
    {resume, "learning-rate", "The learning rate differs from the uninterrupted run's"},
    {resume, "loss-scale", "The loss scale differs from the uninterrupted run's"},
    {resume, "order", "The samples differ from the uninterrupted run's"},
    {resume, "random-state",
     "The augmentation or the dropout differs from the uninterrupted run's"},
    {resume, "step-count", "The resumed run ends at another step than the uninterrupted one"},
});

}  // namespace

std::span<const Kind> all_kinds() { return kKinds; }

std::vector<std::string_view> kinds_of(Check check) {
  std::vector<std::string_view> names;
  using Kinds = std::span<const Kind>;
  for (const Kinds kinds : {all_kinds(), Kinds(kWatchKinds), Kinds(kCompareKinds),
                            Kinds(kHardwareKinds), Kinds(kStreamKinds)}) {
    for (const Kind& kind : kinds) {
      if (kind.check == check) names.push_back(kind.name);
    }
  }
  return names;
}

double relative_error(double distance, double size, double other_size) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const double error = std::abs(distance) / std::min(std::abs(size), std::abs(other_size));
  return error < kLargest ? error : kLargest;  // A NaN too.
}

std::string check_and_kind(Check check, std::string_view kind) {
  return fmt::format("{}/{}", check, kind);
}

}  // namespace rankcheck
