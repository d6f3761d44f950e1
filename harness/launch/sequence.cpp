#include "harness/launch/sequence.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "harness/checks/reference/checkpoint_files.h"
#include "harness/job/inputs.h"
#include "harness/job/job_rules.h"
#include "harness/support/has.h"
#include "harness/trace/trace.h"

namespace rankcheck {
namespace {

/// A save with more file operations than this is killed at an even spread of them, rank by rank.
constexpr int kMostKillsOfARank = 24;

/// By the steps done, the path that the lowest rank to name one gave to that checkpoint.
using Claims = std::map<int, std::string>;

Claims claims_of(std::span<const Trace> traces) {
  Claims claims;
  for (const Trace& trace : traces) {
    for (const CheckpointClaim& claim : trace.checkpoints) {
      claims.try_emplace(claim.steps_done, claim.path);
    }
  }
  return claims;
}

/// A trainer may put each launch's checkpoints in a folder with a name of its own, such as the
/// time.
std::optional<fs::path> find_named_as(const fs::path& path, const fs::path& checkpoints) {
  if (fs::exists(checkpoints / path)) return path;
  if (fs::exists(checkpoints / path.parent_path())) return std::nullopt;
  const auto depth = std::distance(path.begin(), path.end()) - 1;
  for (fs::recursive_directory_iterator entry(checkpoints), end; entry != end; ++entry) {
    if (entry.depth() == depth && entry->path().filename() == path.filename()) {
      return entry->path().lexically_relative(checkpoints);
    }
  }
  return std::nullopt;
}

/// The names and sizes of a checkpoint's files.
std::map<fs::path, std::uintmax_t> outline_of(const fs::path& checkpoint) {
  if (!fs::is_directory(checkpoint)) return {{checkpoint.filename(), fs::file_size(checkpoint)}};
  std::map<fs::path, std::uintmax_t> sizes;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(checkpoint)) {
    if (entry.is_regular_file())
      sizes[entry.path().lexically_relative(checkpoint)] = entry.file_size();
  }
  return sizes;
}

/// Whether the checkpoint at `path` has the weights that so many steps left on some rank.
bool holds_step(const fs::path& checkpoints, const fs::path& path, std::span<const Trace> traces,
                int steps_done) {
  const FolderContents contents = read_folder(checkpoints);
  return steps_done > 0 && std::ranges::any_of(traces, [&](const Trace& trace) {
           return std::ssize(trace.steps) >= steps_done &&
                  !first_absent_tensor(files_under(contents, path), trace.steps[steps_done - 1],
                                       static_cast<int>(traces.size()),
                                       /*with_optimizer_state=*/false);
         });
}

/// The last of the `claims` whose name exists. If a trainer uses one name again and again, the
/// weights in it tell its step.
std::optional<SavedCheckpoint> find_latest(const Claims& claims, const fs::path& checkpoints,
                                           std::span<const Trace> traces) {
  std::optional<SavedCheckpoint> latest;
  for (const auto& [step, path] : claims) {
    const std::optional<fs::path> found = find_named_as(path, checkpoints);
    if (!found) continue;
    const bool is_reused = std::ranges::count(std::views::values(claims), path) > 1;
    if (!latest || !is_reused || holds_step(checkpoints, *found, traces, step))
      latest = {*found, step};
  }
  return latest;
}

class Sequence {
 public:
  Sequence(const Task& task, bool has_markers, const fs::path& case_folder, const RunLaunch& launch)
      : task_(task),
        job_(task.job),
        has_markers_(has_markers),
        case_folder_(case_folder),
        launch_(launch) {}

  void run() {
    write_inputs(task_.make_inputs(job_), inputs_file(case_folder_));
    const auto returned = [](const RankEnd& end) { return end.ending == Ending::returned; };
    if (!std::ranges::all_of(start(LaunchKind::main, 0, job_, main_disruption()).ends, returned))
      return;

    const bool resumes = job_.checkpoint && job_.checkpoint->resume_step;
    std::vector<Disruption> disruptions;
    if (resumes || (task_.disruption && task_.disruption->is_fatal())) {
      main_traces_ = read_traces(main_folder(), job_.processes());
      main_claims_ = claims_of(main_traces_);
      disruptions = fatal_disruptions(main_traces_);
    }
    if (resumes) resume(*job_.checkpoint->resume_step);
    if (job_.data.compare_seeds) {
      Job reseeded = job_;
      ++reseeded.seed;
      start(LaunchKind::reseeded, 0, reseeded, std::nullopt);
    }
    int number = 0;
    for (const Disruption& disruption : disruptions) disrupt(disruption, number++);
  }

 private:
  [[nodiscard]] fs::path main_folder() const {
    return launch_folder(case_folder_, LaunchKind::main);
  }

  /// A fatal disruption leaves the main launch alone, as what a recovery is compared with. For
  /// `kill-in-save` that launch counts the file operations.
  [[nodiscard]] std::optional<Disruption> main_disruption() const {
    const std::optional<Disruption>& asked = task_.disruption;
    const bool is_spared =
        asked && asked->is_fatal() && asked->kind != DisruptionKind::kill_in_save;
    return is_spared ? std::nullopt : asked;
  }

  [[nodiscard]] std::vector<Disruption> fatal_disruptions(std::span<const Trace> main) const {
    if (!task_.disruption || !task_.disruption->is_fatal()) return {};
    Disruption each = *task_.disruption;
    if (each.kind != DisruptionKind::kill_in_save) return {each};

    std::vector<Disruption> all;
    const auto is_in_save = [&](int steps_done) {
      return steps_done >= each.step && steps_done < each.step + save_interval(job_);
    };
    for (int rank = 0; rank < job_.processes(); ++rank) {
      const auto count =
          static_cast<int>(std::ranges::count_if(main[rank].file_operations, is_in_save));
      const int kills = std::min(count, kMostKillsOfARank);
      each.rank = rank;
      for (int kill = 0; kill < kills; ++kill) {
        each.operation = kill * (count - 1) / std::max(kills - 1, 1);
        all.push_back(each);
      }
    }
    // With no operation to strike at, the judge is to learn that nothing was tried.
    return all.empty() ? std::vector{*task_.disruption} : all;
  }

  /// The lowest rank that reported a checkpoint in the main launch, or else the last.
  [[nodiscard]] int reporting_rank() const {
    int rank = 0;
    while (rank + 1 < job_.processes() && main_traces_[rank].checkpoints.empty()) ++rank;
    return rank;
  }

  /// A trainer may count its steps in another way, and then its next checkpoint will do.
  void resume(int first_step) {
    const auto claim = main_claims_.lower_bound(first_step);
    if (claim == main_claims_.end() || claim->first >= job_.total_steps()) return;
    const auto& [step, path] = *claim;
    fs::path checkpoint = checkpoints_folder(main_folder()) / path;
    if (is_superseded(main_traces_, {path, step}, fs::exists(checkpoint))) {
      if (job_.checkpoint->background) return;  // The copy was made while the save went on.
      checkpoint = RankFiles(main_folder(), reporting_rank()).copy(step) / path;
    }
    if (!fs::exists(checkpoint)) return;
    Job job = resumed_job(job_);
    job.checkpoint->resume_step = step;
    // An infinity is part of the run's history, so both launches meet it.
    std::optional<Disruption> again = task_.disruption;
    if (again && (again->kind != DisruptionKind::infinity || again->step < step)) again.reset();
    if (again) again->step -= step;
    start(LaunchKind::resumed, 0, job, again, checkpoint);
  }

  void disrupt(const Disruption& disruption, int number) {
    const fs::path folder = launch_folder(case_folder_, LaunchKind::disrupted, number);
    Outcome outcome = start(LaunchKind::disrupted, number, job_, disruption);
    const std::vector<Trace> traces = read_traces(folder, job_.processes());
    // A trainer with markers reports a checkpoint once its marker is written. Any other's restart
    // takes the last name that it finds, reported or not.
    Claims claims = claims_of(has_markers_ ? std::span(traces).subspan(reporting_rank(), 1)
                                           : std::span(traces));
    if (!has_markers_) claims.insert(main_claims_.begin(), main_claims_.end());
    outcome.latest = find_latest(claims, checkpoints_folder(folder), traces);
    if (!outcome.latest) return;
    replace_file(outcome_file(folder), to_text(outcome, 2));

    // Most kills leave the same checkpoint as the latest, and one recovery does for them all.
    const auto& [path, step] = *outcome.latest;
    const fs::path checkpoint = checkpoints_folder(folder) / path;
    if (!job_.checkpoint || step == 0 || step >= job_.total_steps()) return;
    if (!recovered_from_.emplace(step, outline_of(checkpoint)).second) return;
    Job job = job_;
    job.checkpoint->resume_step = step;
    start(LaunchKind::recovered, number, job, std::nullopt, checkpoint);
  }

  Outcome start(LaunchKind kind, int number, const Job& job,
                const std::optional<Disruption>& disruption,
                const std::optional<fs::path>& checkpoint = {}) {
    const fs::path folder = launch_folder(case_folder_, kind, number);
    LaunchSpec spec;
    spec.job = job;
    spec.fault = task_.fault;
    spec.disruption = disruption;
    spec.errors_spread = kind == LaunchKind::disrupted;
    spec.case_folder = case_folder_;
    spec.launch = folder.filename();
    if (checkpoint) spec.resume_from = checkpoint->lexically_relative(case_folder_);

    fs::create_directories(checkpoints_folder(folder));
    replace_file(job_file(folder), to_text(job, 2));
    if (disruption) replace_file(disruption_file(folder), to_text(*disruption, 2));
    Outcome outcome = launch_(spec);
    replace_file(outcome_file(folder), to_text(outcome, 2));
    return outcome;
  }

  const Task& task_;
  const Job& job_;
  bool has_markers_;
  const fs::path& case_folder_;
  const RunLaunch& launch_;
  std::vector<Trace> main_traces_;  ///< Read only if a later launch depends on them.
  Claims main_claims_;
  std::set<std::pair<int, std::map<fs::path, std::uintmax_t>>> recovered_from_;
};

}  // namespace

void run_launches(const Task& task, const std::vector<Feature>& declared,
                  const fs::path& case_folder, const RunLaunch& launch) {
  Sequence(task, has(declared, Feature::completion_markers), case_folder, launch).run();
}

}  // namespace rankcheck
