// The two relations that hold a script's ranks against the script itself.
//
// Against one rank: the ranks are given one rank's inputs, as copies or as slices, and must come to
// its gradients. That finds a wrong factor, a wrong shard or a wrong clipping norm. With copies it
// cannot find what stays on one rank, as all ranks then have the same. So there is a second one.
//
// Dealt anew: the ranks trade some of their samples. Each step keeps its samples, so it must keep
// its gradients, buffers and metrics.
#pragma once

#include <functional>

#include "harness/checks/comparison/relation.h"

namespace rankcheck::compare {

// In each, the observed run was fed the inputs of the expected one, which is on one rank. In
// `plain` the ranks had their own.

/// Returns whether the gradients depend on the dealing. `rotated` runs the control, and is called
/// only if that is due: see `Dealt` in python/rankcheck/_probe/sketches/feeding.py. If the
/// dependence `is_accepted`, it is no gap that it cannot be told.
bool judge_dealing(const Trio& runs, const Recordings& plain, const Recordings& dealt,
                   const std::function<Recordings()>& rotated, bool is_accepted, Answer& answer);

/// If the gradients depend on the dealing, slices cannot give one rank's. Only their scale is
/// judged then.
void judge_against_one_rank(const Trio& runs, bool depends_on_dealing, Answer& answer);

/// Whether ranks with different samples draw the same noise, and together see a whole epoch.
void judge_data(const Trio& runs, const Recordings& plain, Answer& answer);

}  // namespace rankcheck::compare
