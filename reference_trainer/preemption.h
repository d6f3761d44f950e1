// A scheduler sends SIGTERM some time before it kills a job, so that the job can save.
//
// The signal reaches the ranks at different moments, or only one of them. A rank that stopped as
// soon as it knew would leave the others in a collective. So the handler only takes a note, and the
// ranks compare their notes between steps.
#pragma once

#include <rankcheck/job.h>

#include "reference_trainer/world.h"

namespace reference {

class Preemption {
 public:
  /// A job with no checkpoints has nothing to gain, and SIGTERM goes on ending it at once.
  Preemption(const rankcheck::Job& job, World world);
  virtual ~Preemption() = default;

  /// Collective. The same on every rank.
  [[nodiscard]] virtual bool is_due() const;

 protected:
  [[nodiscard]] static bool was_signalled();

 private:
  bool listens_;
  World world_;
};

}  // namespace reference
