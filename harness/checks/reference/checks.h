// The eleven checks. Each is a pure function of one launch, in a file of its own name.
#pragma once

#include <vector>

#include "harness/checks/reference/evidence.h"
#include "harness/checks/reference/replay.h"
#include "harness/findings/findings.h"

namespace rankcheck {

/// A launch, and what is needed to judge it.
struct Subject {
  const Evidence& evidence;
  const Launch& launch;
  const Oracle& oracle;
  const Replay& replay;
};

// Their findings leave `check` to the caller, and count steps from the start of the launch.
CheckResult check_completion(const Subject& subject);
CheckResult check_loss(const Subject& subject);
CheckResult check_gradient(const Subject& subject);
CheckResult check_update(const Subject& subject);
CheckResult check_replicas(const Subject& subject);
CheckResult check_placement(const Subject& subject);
CheckResult check_collectives(const Subject& subject);
CheckResult check_metrics(const Subject& subject);
CheckResult check_data(const Subject& subject);
CheckResult check_checkpoint(const Subject& subject);
CheckResult check_resume(const Subject& subject);

// These fill in their part of `steps`, which has an entry for each step that was replayed.
void measure_losses(const Subject& subject, std::vector<StepFigures>& steps);
void measure_gradients(const Subject& subject, std::vector<StepFigures>& steps);

/// Runs every check on every launch. A kind of finding is reported for its first launch only.
/// Of a disrupted launch, only the ending and what it left behind are judged.
Judgement judge(const Evidence& evidence, const Oracle& oracle);

}  // namespace rankcheck
