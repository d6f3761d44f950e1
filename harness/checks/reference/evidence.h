// All that the checks may know of a case. The scenario's name and the fault are not part of it.
#pragma once

#include <rankcheck/job.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "harness/checks/reference/checkpoint_files.h"
#include "harness/findings/finding.h"
#include "harness/job/disruption.h"
#include "harness/job/inputs.h"
#include "harness/trace/case_folder.h"
#include "harness/trace/trace.h"

namespace rankcheck {

struct Launch {
  LaunchKind kind = LaunchKind::main;
  int number = 0;  ///< Among the disrupted launches, or the recovered ones.
  Job job;
  std::optional<Disruption> disruption;
  Outcome outcome;
  std::vector<Trace> traces;            ///< By rank, with each sharded tensor made whole.
  std::optional<Finding> shard_defect;  ///< What is wrong with the shards.
  std::vector<std::string> log_tails;   ///< By rank.
  FolderContents files;                 ///< Of the checkpoint folder.
  /// By the steps done, the copy of that checkpoint that the lowest rank to report it has made.
  std::map<int, FolderContents> copies;

  [[nodiscard]] int processes() const { return static_cast<int>(traces.size()); }

  /// One rank for each replica of the model, whose micro-batches are that replica's. Unless the
  /// model is split, those are all ranks. If it is, ranks that began with the same samples are one
  /// replica, so the verdicts do not depend on how a trainer numbers its ranks.
  [[nodiscard]] std::vector<int> data_ranks() const;

  /// An index into `data_ranks()`. Nothing for a rank that has reported no batch, such as an early
  /// stage of a pipeline.
  [[nodiscard]] std::optional<int> replica_of(int rank) const;

  /// A rank whose samples at this step are not those of the rest of its replica.
  [[nodiscard]] std::optional<int> rank_out_of_line(int step) const;

  /// The files of the checkpoint that was reported at `path` after so many steps, as they were
  /// then.
  [[nodiscard]] Files checkpoint_at(const std::string& path, int steps_done) const;

  /// It starts from a checkpoint.
  [[nodiscard]] bool resumes() const {
    return kind == LaunchKind::resumed || kind == LaunchKind::recovered;
  }

  /// The lowest rank that the disruption struck.
  [[nodiscard]] std::optional<int> victim() const;

  /// Every rank's trainer returned. Only then does it mean anything that something is absent.
  [[nodiscard]] bool is_complete() const;

  [[nodiscard]] bool has_steps() const;

  /// The number of steps that every rank took.
  [[nodiscard]] int common_steps() const;

  /// The launch is complete and has the job's number of steps, so what was due when is known.
  [[nodiscard]] bool ran_to_plan() const {
    return is_complete() && steps_before() + common_steps() == job.total_steps();
  }

  /// The job's steps that came before this launch. Checks count from the launch's own first.
  [[nodiscard]] int steps_before() const {
    return resumes() ? job.checkpoint->resume_step.value() : 0;
  }

  /// Whether this step of the launch comes so late in its epoch that a rank is short of samples.
  [[nodiscard]] bool is_short_step(int step) const;
};

struct Evidence {
  Inputs inputs;
  std::vector<Launch> launches;  ///< The main one first.

  [[nodiscard]] const Launch& main() const { return launches.at(0); }
  [[nodiscard]] const Job& job() const { return main().job; }
  [[nodiscard]] const Launch* find(LaunchKind kind, int number = 0) const;

  /// The launch that saved the checkpoint from which `launch` resumes.
  [[nodiscard]] const Launch& origin_of(const Launch& launch) const;
};

/// Calls a task with each index below a count, perhaps side by side.
using ForEach = std::function<void(int, const std::function<void(int)>&)>;

Evidence read_evidence(const fs::path& case_folder, const ForEach& for_each);

}  // namespace rankcheck
