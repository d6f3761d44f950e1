// Deadlocks under `exec`, which may run many jobs and follows no collective. A job is deadlocked if
// each of its ranks has either exited or stands still in a wait for others, one of them on a GPU.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "harness/findings/finding.h"
#include "harness/trace/gpu_reports.h"

namespace rankcheck {

struct JobDeadlock {
  Finding finding;
  std::vector<int> pids;  ///< Of the ranks that wait.
  /// Why there is no verdict, if a process waits where it would not on a real GPU.
  std::optional<GpuRefusal> refusal;
};

std::vector<JobDeadlock> find_deadlocks(const std::vector<GpuRank>& ranks,
                                        const std::function<bool(int pid)>& is_alive);

}  // namespace rankcheck
