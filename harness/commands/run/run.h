// `rankcheck run` and `rankcheck reproduce`: from their options to the cases that they execute.
#pragma once

#include <optional>
#include <string>

#include "harness/commands/run/failures.h"

namespace rankcheck {

struct RunOptions : SharedOptions {
  std::optional<std::string> trainer;
  std::optional<std::string> python;
  bool list = false;
  std::vector<fs::path> failed;
  std::optional<Failures> failures;  ///< What `failed` holds.
};

// These return the exit status.

int run_scenarios(RunOptions options);
int reproduce_faults(SharedOptions options);

}  // namespace rankcheck
