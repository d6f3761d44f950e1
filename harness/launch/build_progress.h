// A process of the user's command may find that the virtual GPUs are not yet built for its torch.
// It then builds them as it imports torch, and this shows that to the user.
// python/rankcheck/_parts/progress.py is the other side.
#pragma once

#include "harness/launch/environment.h"
#include "harness/support/files.h"

namespace rankcheck {

class BuildProgress {
 public:
  /// Adds the variable by which the processes find it.
  explicit BuildProgress(Variables& environment);

  /// Prints the new lines on standard error. Returns whether a build is under way.
  bool relay();

 private:
  Descriptor file_;
};

}  // namespace rankcheck
