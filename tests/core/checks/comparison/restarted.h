// Written-out recordings of a script that resumes exactly. A test changes one thing.
#pragma once

#include "harness/checks/comparison/resume.h"

namespace rankcheck::compare {

/// Two ranks train "weight", with the buffer "mean", and save before step 10. Four updates follow.
struct Restarted {
  Restarted();

  [[nodiscard]] Judgement judge();

  Restarts interrupted;
  Restarts resumed;
  Restarts uninterrupted;
  Restarts nudged;  ///< Its weights and gradients differ by 2e-7 of themselves.
  bool has_run_nudged = false;
};

/// Each changes the digest and the sketch at one update, by `share` of the tensor.
void move_gradient(Restart& rank, int index, double share);
void move_weight(Restart& rank, int index, double share);

}  // namespace rankcheck::compare
