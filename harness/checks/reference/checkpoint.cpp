// A checkpoint is saved at least as often as the job asks. Each has one writer, is whole, and holds
// the state of its step. Whenever a disruption strikes, the latest one is all of that.
//
// The rest is the trainer's choice: its names, further checkpoints and files, and how many it
// keeps.
#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <set>

#include "harness/checks/liveness/file_log.h"
#include "harness/checks/reference/checkpoint_files.h"
#include "harness/checks/reference/checks.h"
#include "harness/job/job_rules.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// What each rank that reported a checkpoint called it.
using PathsByRank = std::map<int, std::string>;
/// By the number of steps that were done.
using Saves = std::map<int, PathsByRank>;

/// Nothing if the job asks for no name, or for one with a validation loss that was not reported.
std::optional<std::string> expected_name(const Launch& launch, int steps_done) {
  if (launch.job.checkpoint->name == CheckpointSpec().name) return std::nullopt;
  std::optional<double> val_loss;
  for (const Trace& trace : launch.traces) {
    for (const Claim& claim : trace.claims) {
      if (claim.name != "val_loss" || claim.steps_done > steps_done) continue;
      if (claim.value.element_count() == 1) val_loss = claim.value.values()[0];
    }
    if (val_loss) break;
  }
  const int step = launch.steps_before() + steps_done;
  const std::string& pattern = launch.job.checkpoint->name;
  if (!val_loss && pattern.find("{val_loss}") != std::string::npos) return std::nullopt;
  return fmt::format(fmt::runtime(pattern), fmt::arg("step", step),
                     fmt::arg("epoch", (step - 1) / launch.job.steps_per_epoch()),
                     fmt::arg("val_loss", fmt::format("{:.4f}", val_loss.value_or(0))));
}

/// The step to which the uninterrupted run gave this name, if that is another one. A name that
/// is used again on purpose, such as last.pt, is also the name of this step.
std::optional<int> other_step_named(const Launch& main, const std::string& path, int step) {
  std::optional<int> other;
  for (const Trace& trace : main.traces) {
    for (const CheckpointClaim& claim : trace.checkpoints) {
      if (claim.path != path) continue;
      if (claim.steps_done == step) return std::nullopt;
      other = claim.steps_done;
    }
  }
  return other;
}

void judge_checkpoint(const Subject& subject, int steps_done, const PathsByRank& paths,
                      CheckResult& result) {
  const Launch& launch = subject.launch;
  const int owner = paths.begin()->first;
  const std::string& path = paths.begin()->second;
  const auto note = [&](const char* kind, int rank, std::string message, std::string likely = {}) {
    result.note(Finding{.kind = kind,
                        .rank = rank,
                        .step = steps_done,
                        .message = std::move(message),
                        .likely = std::move(likely)});
  };
  for (const auto& [rank, own] : paths) {
    if (own == path) continue;
    note("names-differ", rank,
         fmt::format("the checkpoint is {}, but on rank {} it is {}", own, owner, path),
         "the name holds a value that was not reduced over the ranks");
  }
  const Files files = launch.checkpoint_at(path, steps_done);
  if (files.empty()) {
    if (launch.is_complete()) note("missing", owner, path + " is not in the checkpoint folder");
    return;
  }
  const fs::path name = fs::path(path).filename();
  const std::optional<std::string> wanted = expected_name(launch, steps_done);
  const int step_of_job = launch.steps_before() + steps_done;
  const bool is_due = steps_done > 0 && step_of_job % save_interval(launch.job) == 0;
  if (is_due && wanted && name != *wanted && name.stem() != *wanted) {
    note("misnamed", owner,
         fmt::format("the checkpoint is named {}, not {}", name.string(), *wanted));
  }
  const std::optional<int> other =
      is_due && launch.resumes() ? other_step_named(subject.evidence.main(), path, step_of_job)
                                 : std::nullopt;
  if (other) {
    note("misnamed", owner,
         fmt::format("{} is the name that step {} has without the resume", path, *other),
         "the count of steps or epochs is not restored, so earlier checkpoints are overwritten");
  }
  if (!launch.is_complete() || steps_done == 0) return;  // A save may have been under way.
  // The step's shards do not add up to whole tensors, which `placement` reports.
  if (steps_done > std::ssize(launch.traces[owner].steps)) return;
  for (const auto& [file, bytes] : files) {
    if (is_cut_off(bytes)) return note("torn", owner, fmt::format("{} is cut off", file));
  }
  const Step& step = launch.traces[owner].steps[steps_done - 1];
  // The optimizer's state is due only where the job resumes. A trainer may save weights alone.
  const bool resumes =
      launch.job.checkpoint->resume_step || subject.evidence.find(LaunchKind::disrupted) != nullptr;
  if (const auto tensor = first_absent_tensor(files, step, launch.processes(), resumes)) {
    result.note(
        Finding{.kind = "stale",
                .rank = owner,
                .step = steps_done,
                .tensor = tensor,
                .message = fmt::format("{} does not hold {} as it was at the save", path, *tensor),
                .likely = "it was left out, cast, or written while training went on"});
  }
}

/// A checkpoint's file has one writer, so not even a collective may part two of them.
void judge_writers(const Launch& launch, CheckResult& result) {
  FileLog log(std::numeric_limits<std::size_t>::max());
  std::map<std::string, std::set<int>> writers;
  for (int rank = 0; rank < launch.processes(); ++rank) {
    for (const std::string& file : launch.traces[rank].written_files) {
      for (const FileLog::Entry& rival : log.add({rank, {.path = file}})) {
        writers[file].insert({rival.rank, rank});
      }
    }
  }
  for (const auto& [file, ranks] : writers) {
    result.note(Finding{.kind = "several-writers",
                        .rank = *std::next(ranks.begin()),
                        .message = fmt::format("{} was written by {}", file,
                                               name_ranks(std::vector(ranks.begin(), ranks.end()))),
                        .likely = "the save is not limited to one rank"});
  }
}

/// A trainer may or may not count the steps that it skips, so only updates are held against it.
std::optional<Finding> find_missing_save(const Launch& launch, const Saves& saves) {
  int unsaved = 0;
  for (int steps_done = 1; steps_done <= launch.common_steps(); ++steps_done) {
    if (!launch.traces[0].steps[steps_done - 1].skipped) ++unsaved;
    if (saves.contains(steps_done)) unsaved = 0;
    if (unsaved < save_interval(launch.job)) continue;
    return Finding{.kind = "missing",
                   .step = steps_done,
                   .message = "a checkpoint is due, but no rank reported one"};
  }
  return std::nullopt;
}

/// What is wrong with a checkpoint that a disruption left under its final name, if anything.
std::optional<std::string> find_tear(const Subject& subject, const SavedCheckpoint& latest) {
  const Files files = files_under(subject.launch.files, latest.path);
  if (files.empty()) return "it has no file";
  for (const auto& [name, bytes] :
       subject.evidence.main().checkpoint_at(latest.path, latest.step)) {
    if (!files.contains(name)) return fmt::format("it lacks {}", name);
    if (files.at(name).empty() && !bytes.empty()) return fmt::format("{} is empty", name);
  }
  for (const auto& [name, bytes] : files) {
    if (is_cut_off(bytes)) return fmt::format("{} is cut off", name);
  }
  for (const Trace& trace : subject.launch.traces) {
    if (latest.step == 0 || std::ssize(trace.steps) < latest.step) continue;
    const auto tensor =
        first_absent_tensor(files, trace.steps[latest.step - 1], subject.launch.processes());
    return tensor ? std::optional("it does not hold " + *tensor) : std::nullopt;
  }
  return std::nullopt;
}

CheckResult judge_what_is_left(const Subject& subject, int victim) {
  const Launch& launch = subject.launch;
  const std::string strike = fmt::format("rank {} {}", victim, *launch.traces[victim].disruption);
  const std::optional<SavedCheckpoint>& latest = launch.outcome.latest;
  if (const std::optional<std::string> tear = latest ? find_tear(subject, *latest) : std::nullopt) {
    return {{Finding{
        .kind = "torn",
        .rank = victim,
        .step = latest->step,
        .message = fmt::format("the latest checkpoint is {}, and {}", latest->path, *tear),
        .detail = strike,
        .likely = "it has its final name before all of it is known to be written. If a restart "
                  "goes by a marker or a pointer file, declare completion-markers"}}};
  }
  // Another rank may report a checkpoint while rank 0 still writes it, and so may any rank that
  // saves in the background.
  const std::vector<CheckpointClaim>& claims = launch.traces[0].checkpoints;
  const bool may_still_write = launch.job.checkpoint->background && !launch.traces[0].finished;
  if (claims.empty() || may_still_write || (latest && latest->step >= claims.back().steps_done))
    return {};
  return {{Finding{.kind = "missing",
                   .rank = 0,
                   .step = claims.back().steps_done,
                   .message = fmt::format("reported {}, which is not there", claims.back().path),
                   .detail = strike,
                   .likely = "a failed save was taken for a good one"}}};
}

}  // namespace

CheckResult check_checkpoint(const Subject& subject) {
  const Launch& launch = subject.launch;
  if (!launch.job.checkpoint) return CheckResult::not_applicable();
  if (!std::ranges::all_of(launch.traces, &Trace::watches_files)) {
    return CheckResult::no_evidence("file writes were not observed, as the shim was not preloaded");
  }

  if (launch.kind == LaunchKind::disrupted) {
    return launch.victim() ? judge_what_is_left(subject, *launch.victim())
                           : CheckResult::not_applicable();
  }

  Saves saves;
  for (int rank = 0; rank < launch.processes(); ++rank) {
    for (const CheckpointClaim& claim : launch.traces[rank].checkpoints) {
      saves[claim.steps_done].try_emplace(rank, claim.path);
      if (!launch.job.checkpoint->background) continue;
      const bool exists = !files_under(launch.files, claim.path).empty();
      if (is_superseded(launch.traces, claim, exists)) {
        return CheckResult::no_evidence(fmt::format(
            "{} was saved in the background and then replaced; keep every checkpoint of this job",
            claim.path));
      }
    }
  }
  CheckResult result;
  for (const auto& [steps_done, paths] : saves) {
    judge_checkpoint(subject, steps_done, paths, result);
  }
  judge_writers(launch, result);
  if (launch.ran_to_plan()) {
    result.note(find_missing_save(launch, saves));
  } else if (saves.empty() && result.findings.empty()) {
    return CheckResult::no_evidence("no checkpoint was reported");
  }
  return result;
}

}  // namespace rankcheck
