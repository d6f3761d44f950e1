// Four things that a job may need, although a sound trainer may be built without them.
//
// A trainer that declares such a feature is held to it. One that does not still runs the case. If
// that shows it to lack the feature (checks/reference/conventions.h), the case runs again with a
// job that does not need it, and that run has the verdict.
#pragma once

#include <rankcheck/job.h>

#include <vector>

namespace rankcheck {

/// Those of the four that the job needs.
std::vector<Feature> features_with_fallback(const Job& job);

/// The nearest job that does not need one of those. Every step of `job` is a step of this one too,
/// so its resume and its disruption stay where they are.
Job without(Job job, Feature feature);

}  // namespace rankcheck
