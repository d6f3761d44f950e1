// `rankcheck validate`: chooses the devices, and takes them through its stages.
#pragma once

#include <optional>
#include <set>

#include "harness/commands/options.h"
#include "harness/trace/hardware.h"

namespace rankcheck::validate {

/// Its axes have one backend and one number of ranks at most.
struct ValidateOptions : SharedOptions {
  std::optional<Level> level;
  std::optional<double> duration_s;  ///< Of a soak.
  std::set<Stage> stages;            ///< None means all.
  std::optional<int> expected_gpus;
  std::optional<fs::path> like;
};

/// Returns the exit status.
int validate_hardware(ValidateOptions options);

}  // namespace rankcheck::validate
