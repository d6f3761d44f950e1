// Holds a script that was stopped after a checkpoint, and started again, against one that ran on.
//
// What a checkpoint brings back must be the same bit for bit: weights, buffers, optimizer state,
// learning rates, the loss scale and the inputs. What is computed from those need only agree within
// rounding, because DDP rebuilds its buckets after a first step, and so adds in another order.
//
// A generator is judged by its effect. A script that draws nothing that matters need not save one.
//
// If anything differs that rounding could have reached, the uninterrupted run is repeated with its
// weights nudged at the checkpoint. That measures the rounding. It also shows which inputs and
// rates are computed from the weights, and so are not due bit for bit.
#pragma once

#include <functional>

#include "harness/checks/comparison/relation.h"
#include "harness/trace/restart.h"

namespace rankcheck::compare {

/// All have the same ranks. Each rank of `interrupted` has one update, which it never made.
struct ResumeRuns {
  const Restarts& interrupted;
  const Restarts& resumed;
  const Restarts& uninterrupted;
  std::function<const Restarts&()> nudged;  ///< Is called only if that run is needed.
};

Answer judge_resume(const ResumeRuns& runs);

/// Whether each rank starts from the weights that it had at the checkpoint.
bool has_saved_weights(const Restarts& interrupted, const Restarts& resumed);

}  // namespace rankcheck::compare
