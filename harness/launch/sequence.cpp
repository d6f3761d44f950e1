#include "harness/launch/sequence.h"

#include <algorithm>
#include <map>
#include <set>

#include "harness/job/inputs.h"
#include "harness/job/job_rules.h"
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

class Sequence {
 public:
  Sequence(const Task& task, const fs::path& case_folder, const RunLaunch& launch)
      : task_(task), job_(task.job), case_folder_(case_folder), launch_(launch) {}

  void run() {
    write_inputs(task_.make_inputs(job_), inputs_file(case_folder_));
    const auto returned = [](const RankEnd& end) { return end.ending == Ending::returned; };
    if (!std::ranges::all_of(start(LaunchKind::main, 0, job_, main_disruption()).ends, returned))
      return;

    const bool resumes = job_.checkpoint && job_.checkpoint->resume_step;
    std::vector<Disruption> disruptions;
    if (resumes || (task_.disruption && task_.disruption->is_fatal())) {
      const std::vector<Trace> traces = read_traces(main_folder(), job_.processes());
      main_claims_ = claims_of(traces);
      disruptions = fatal_disruptions(traces);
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

  void resume(int step) {
    const auto claim = main_claims_.find(step);
    if (claim == main_claims_.end()) return;
    const fs::path checkpoint = checkpoints_folder(main_folder()) / claim->second;
    if (!fs::exists(checkpoint)) return;
    // An infinity is part of the run's history, so both launches meet it.
    std::optional<Disruption> again = task_.disruption;
    if (again && (again->kind != DisruptionKind::infinity || again->step < step)) again.reset();
    if (again) again->step -= step;
    start(LaunchKind::resumed, 0, resumed_job(job_), again, checkpoint);
  }

  void disrupt(const Disruption& disruption, int number) {
    const fs::path folder = launch_folder(case_folder_, LaunchKind::disrupted, number);
    Outcome outcome = start(LaunchKind::disrupted, number, job_, disruption);
    Claims claims = claims_of(read_traces(folder, job_.processes()));
    claims.insert(main_claims_.begin(), main_claims_.end());
    for (const auto& [step, path] : claims) {
      if (auto found = find_named_as(path, checkpoints_folder(folder)))
        outcome.latest = {*found, step};
    }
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
  const fs::path& case_folder_;
  const RunLaunch& launch_;
  Claims main_claims_;  ///< Read only if a later launch depends on them.
  std::set<std::pair<int, std::map<fs::path, std::uintmax_t>>> recovered_from_;
};

}  // namespace

void run_launches(const Task& task, const fs::path& case_folder, const RunLaunch& launch) {
  Sequence(task, case_folder, launch).run();
}

}  // namespace rankcheck
