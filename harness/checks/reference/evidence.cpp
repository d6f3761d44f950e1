#include "harness/checks/reference/evidence.h"

#include <algorithm>

#include "harness/checks/reference/shards.h"
#include "harness/job/job_json.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

constexpr int kLogLines = 5;
// Thousands of times what a checkpoint of these models takes.
constexpr std::uintmax_t kMostCheckpointBytes = std::uintmax_t{1} << 30;

std::map<std::string, std::string> read_files(const fs::path& folder) {
  std::map<std::string, std::string> files;
  if (!fs::exists(folder)) return files;
  std::uintmax_t total = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    total += entry.file_size();
    if (total > kMostCheckpointBytes) throw HarnessError("the checkpoints take more than 1 GiB");
    files[entry.path().lexically_relative(folder)] = read_file(entry.path());
  }
  return files;
}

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
  launch.shard_defect = assemble_shards(launch.traces, launch.job.shard_group_size());
  launch.files = read_files(checkpoints_folder(folder));
  return launch;
}

}  // namespace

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
