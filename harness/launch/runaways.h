// How much a rank may write and hold. One that takes more has run away, and ends its launch
// before it fills the disk or the memory. docs/commands.md gives the figures.
#pragma once

#include <rankcheck/job.h>
#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "harness/launch/channel.h"
#include "harness/launch/protocol.h"
#include "harness/trace/case_folder.h"

namespace rankcheck {

/// What one rank and the workers in its process group have taken so far, in bytes.
struct Usage {
  int rank = 0;
  std::int64_t trace = 0;    ///< Its events and its tensors.
  std::int64_t written = 0;  ///< To its log and to any other file.
  std::int64_t memory = 0;   ///< Beyond what its server has.
};

/// The most that a rank's trace may take. It grows with the job, far above what a sound one needs.
std::int64_t trace_allowance(const Job& job);

/// The end to report for a rank that has run away. `spare_memory` is the machine's.
std::optional<RankEnd> find_runaway(std::span<const Usage> ranks, std::int64_t trace_allowance,
                                    std::int64_t spare_memory);

/// Keeps an eye on one launch, from its rank server.
class RunawayGuard {
 public:
  explicit RunawayGuard(const LaunchSpec& spec);

  void add(int rank, pid_t pid) { pids_[rank] = pid; }

  /// Keeps the logs short. On finding a runaway it freezes all ranks, and returns that one's end,
  /// once. Most calls return at once, and a short launch is never looked at.
  std::optional<RankEnd> check();

 private:
  fs::path folder_;
  std::int64_t trace_allowance_;
  bool stops_runaways_;
  std::map<int, pid_t> pids_;                      ///< By rank.
  std::map<int, std::int64_t> last_joint_memory_;  ///< Of each rank and its workers.
  Clock::time_point next_check_;
};

}  // namespace rankcheck
