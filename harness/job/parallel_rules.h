// Which parallel layouts a job can have, and which of them fit a number of ranks.
#pragma once

#include "harness/job/job_rules.h"

namespace rankcheck {

/// What "all" in a scenario file stands for, until the number of ranks is known.
inline constexpr int kAllRanks = 0;

/// Replaces each `kAllRanks` with all the ranks that the other axes leave. The model gets as many
/// more blocks or experts as it then takes for every rank to have equally many.
void spread_over_all_ranks(Job& job);

/// What is wrong with the job's layouts on any number of ranks.
std::optional<JobConflict> find_parallel_conflict(const Job& job,
                                                  const std::optional<Disruption>& disruption);

/// Why the job's layouts do not fit its point of the matrix. It must have one.
std::optional<std::string> find_misfit(const Job& job);

/// The same ranks, data and global batch in another layout.
Job in_layout(const Job& job, const ParallelSpec& layout);

}  // namespace rankcheck
