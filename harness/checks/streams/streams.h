// Findings from what the virtual GPUs have reported. The stand-ins find a race anew at every step
// and on every rank, so races between the same two lines of the user's are one finding here.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/findings/findings.h"
#include "harness/trace/gpu_reports.h"

namespace rankcheck {

/// Adds the races. Returns notes: on the races that are a framework's own, and on peak memory.
std::vector<std::string> judge_streams(const GpuReports& reports, const Ignored& ignored,
                                       Judgement& judgement);

/// Why there can be no verdict, if something has needed a real GPU.
std::optional<std::string> find_unsupported(const GpuReports& reports);

}  // namespace rankcheck
