// Written-out recordings of a sound script. A test changes one thing, and sees what is made of it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/checks/comparison/relation.h"

namespace rankcheck::compare {

/// The runs of a data-parallel script on two ranks, each with half of one rank's batch. It takes
/// six steps with the parameters "weight" and "bias", and has the buffer "usage".
struct Recorded {
  Recorded();

  /// The relations of ranks against one rank, as the command runs them.
  [[nodiscard]] Answer against_one_rank(bool accepts_dealing = false) const;
  /// With `plain` as the commit's run, and `fed` as the working tree's.
  [[nodiscard]] Answer against_commit() const;

  Recordings single;
  Recordings nudged;  ///< Its sketches differ by 2e-7 of themselves.
  Recordings plain;
  Recordings fed;
  Recordings dealt;
  Recordings rotated;
};

/// Calls `edit` for the tensor's record at every step, on every rank.
void for_each_record(Recordings& run, const std::string& name,
                     const std::function<void(PieceRecord&)>& edit);

void scale(Sketch& sketch, double factor);

/// "check/kind" of each finding.
std::vector<std::string> kinds_of(const Answer& answer);

}  // namespace rankcheck::compare
