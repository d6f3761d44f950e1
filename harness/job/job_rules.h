// What follows from a job as a whole: whether it can be done, and what it asks of a trainer.
#pragma once

#include <rankcheck/job.h>

#include <optional>
#include <string>
#include <vector>

#include "harness/job/disruption.h"

namespace rankcheck {

/// Values that are each valid and cannot hold together.
struct JobConflict {
  std::string key;  ///< The one to mend, as under [job]: "checkpoint.resume_step".
  std::string message;
};

/// The first conflict at the job's rank count, on which the numbers of samples and steps depend.
std::optional<JobConflict> find_conflict(const Job& job,
                                         const std::optional<Disruption>& disruption = {});

std::vector<Feature> needed_features(const Job& job,
                                     const std::optional<Disruption>& disruption = {});

/// Why no trainer can do the job at its point of the matrix, which makes the case a skip.
std::optional<std::string> find_undefined(const Job& job,
                                          const std::optional<Disruption>& disruption);

/// The steps from one save to the next. The job must have checkpoints.
int save_interval(const Job& job);

/// What the resumed launch is handed: the same data and global batch, on `resume_ranks` ranks.
Job resumed_job(const Job& job);

}  // namespace rankcheck
