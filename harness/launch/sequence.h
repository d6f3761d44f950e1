// Which launches a case takes, and in what order.
#pragma once

#include <functional>

#include "harness/launch/protocol.h"
#include "harness/launch/runner.h"
#include "harness/trace/case_folder.h"

namespace rankcheck {

/// Runs one launch to its end. Its folder and its job's file are there already.
using RunLaunch = std::function<Outcome(const LaunchSpec&)>;

/// Leaves in `case_folder` all that the judge needs. The main launch comes first, and is the only
/// one if a rank of it fails. `declared` are the trainer's features.
void run_launches(const Task& task, const std::vector<Feature>& declared,
                  const fs::path& case_folder, const RunLaunch& launch);

}  // namespace rankcheck
