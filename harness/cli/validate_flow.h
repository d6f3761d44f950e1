// One run of `validate`: chooses the devices, and takes its stages through the flow.
#pragma once

#include <optional>
#include <set>

#include "harness/cli/exit_status.h"
#include "harness/cli/options.h"
#include "harness/trace/hardware.h"

namespace rankcheck {

struct ValidateOptions {
  validate::Level level = validate::Level::quick;
  std::optional<double> duration_s;  ///< Of a soak.
  std::set<validate::Stage> stages;  ///< None means all.
  std::optional<int> expected_gpus;
  std::optional<fs::path> like;
};

/// `shared` has one backend and one number of ranks at most.
Conclusion run_validation(const ValidateOptions& options, const SharedOptions& shared);

}  // namespace rankcheck
