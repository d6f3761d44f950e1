#include "harness/checks/reference/evidence.h"

#include <algorithm>

#include "harness/checks/reference/shards.h"
#include "harness/job/job_json.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

constexpr int kLogLines = 5;

std::map<int, FolderContents> read_copies(const fs::path& folder, std::span<const Trace> traces) {
  std::map<int, FolderContents> copies;
  for (int rank = 0; rank < std::ssize(traces); ++rank) {
    for (const CheckpointClaim& claim : traces[rank].checkpoints) {
      if (copies.contains(claim.steps_done)) continue;
      copies[claim.steps_done] = read_folder(RankFiles(folder, rank).copy(claim.steps_done));
    }
  }
  return copies;
}

/// How many consecutive ranks hold all the parameters between them. A split model's may be any.
int ranks_of_one_optimizer(const Job& job) {
  if (!job.parallel) return job.shard_group_size();
  const ParallelSpec& layout = *job.parallel;
  return layout.tensor * layout.pipeline * layout.expert > 1 ? job.processes() : 1;
}

Ids first_ids(const Trace& trace) { return trace.steps.empty() ? Ids() : trace.steps[0].ids(); }

Launch read_launch(const fs::path& folder, LaunchKind kind, int number, const ForEach& for_each) {
  Launch launch;
  launch.kind = kind;
  launch.number = number;
  Json::parse(read_file(job_file(folder))).get_to(launch.job);
  Json::parse(read_file(outcome_file(folder))).get_to(launch.outcome);
  if (fs::exists(disruption_file(folder))) {
    Json::parse(read_file(disruption_file(folder))).get_to(launch.disruption);
  }
  launch.traces.resize(launch.job.processes());
  for_each(launch.processes(), [&](int rank) { launch.traces[rank] = read_trace(folder, rank); });
  for (int rank = 0; rank < launch.job.processes(); ++rank) {
    launch.log_tails.push_back(last_lines(RankFiles(folder, rank).log, kLogLines));
  }
  launch.shard_defect = assemble_shards(launch.traces, ranks_of_one_optimizer(launch.job));
  launch.files = read_folder(checkpoints_folder(folder));
  launch.copies = read_copies(folder, launch.traces);
  return launch;
}

}  // namespace

std::vector<int> Launch::data_ranks() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < processes(); ++rank) {
    const Ids own = first_ids(traces[rank]);
    const auto has_same = [&](int other) { return first_ids(traces[other]) == own; };
    if (job.model_ranks() == 1 || (!own.empty() && std::ranges::none_of(ranks, has_same))) {
      ranks.push_back(rank);
    }
  }
  return ranks;
}

std::optional<int> Launch::replica_of(int rank) const {
  if (job.model_ranks() == 1) return rank;
  const std::vector<int> ranks = data_ranks();
  const auto found = std::ranges::find(ranks, first_ids(traces[rank]),
                                       [&](int other) { return first_ids(traces[other]); });
  return found == ranks.end() ? std::nullopt : std::optional<int>(found - ranks.begin());
}

std::optional<int> Launch::rank_out_of_line(int step) const {
  if (job.model_ranks() == 1) return std::nullopt;
  const std::vector<int> ranks = data_ranks();
  if (std::ssize(ranks) > job.data_ranks()) return ranks[1];
  for (int rank = 0; rank < processes(); ++rank) {
    const std::optional<int> replica = replica_of(rank);
    const Ids due = replica ? traces[ranks[*replica]].steps[step].ids() : Ids();
    if (traces[rank].steps[step].ids() != due) return rank;
  }
  return std::nullopt;
}

Files Launch::checkpoint_at(const std::string& path, int steps_done) const {
  const Files found = files_under(files, path);
  const auto copy = copies.find(steps_done);
  const bool is_replaced = is_superseded(traces, {path, steps_done}, /*exists=*/!found.empty());
  return is_replaced && copy != copies.end() ? files_under(copy->second, path) : found;
}

bool Launch::is_complete() const { return std::ranges::all_of(traces, &Trace::finished); }

bool Launch::has_steps() const {
  return std::ranges::any_of(traces, [](const Trace& trace) { return !trace.steps.empty(); });
}

int Launch::common_steps() const {
  const auto steps = [](const Trace& trace) { return static_cast<int>(trace.steps.size()); };
  return steps(*std::ranges::min_element(traces, {}, steps));
}

std::optional<int> Launch::victim() const {
  for (int rank = 0; rank < processes(); ++rank) {
    if (traces[rank].disruption) return rank;
  }
  return std::nullopt;
}

bool Launch::is_short_step(int step) const {
  const std::int64_t fewest = training_ids(job, processes() - 1).count;
  const std::int64_t evenly_dealt = job.data.streamed ? fewest * processes() : fewest;
  return (steps_before() + step) % job.steps_per_epoch() >= evenly_dealt / job.samples_per_step();
}

const Launch* Evidence::find(LaunchKind kind, int number) const {
  const auto found = std::ranges::find_if(launches, [&](const Launch& launch) {
    return launch.kind == kind && launch.number == number;
  });
  return found == launches.end() ? nullptr : &*found;
}

const Launch& Evidence::origin_of(const Launch& launch) const {
  return launch.kind == LaunchKind::recovered ? *find(LaunchKind::disrupted, launch.number)
                                              : main();
}

Evidence read_evidence(const fs::path& case_folder, const ForEach& for_each) {
  Evidence evidence{.inputs = read_inputs(inputs_file(case_folder)), .launches = {}};
  const auto read = [&](LaunchKind kind, int number = 0) {
    const fs::path folder = launch_folder(case_folder, kind, number);
    if (kind != LaunchKind::main && !fs::exists(folder)) return false;
    evidence.launches.push_back(read_launch(folder, kind, number, for_each));
    return true;
  };
  for (const LaunchKind kind : {LaunchKind::main, LaunchKind::resumed, LaunchKind::reseeded}) {
    read(kind);
  }
  for (int number = 0; read(LaunchKind::disrupted, number); ++number) {
    read(LaunchKind::recovered, number);
  }
  return evidence;
}

}  // namespace rankcheck
