#include "harness/checks/streams/deadlocks.h"

#include <fmt/format.h>

#include <map>

#include "harness/checks/streams/calls.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

using JobRanks = std::map<int, const GpuRank*>;

std::string describe_stall(const GpuStall& stall) {
  std::string text = "waits" + where_called(stall.frames);
  for (const GpuCall& call : stall.calls) {
    text +=
        fmt::format("\n  for {}{}", call.name, call.shape.empty() ? "" : " of " + tensor_of(call));
    if (const auto line = users_line(call.frames)) text += ", from " + *line;
  }
  return text;
}

std::optional<JobDeadlock> judge_job(const JobRanks& ranks,
                                     const std::function<bool(int pid)>& is_alive) {
  JobDeadlock deadlock;
  std::vector<std::string> activities;
  const GpuRank* on_gpu = nullptr;
  for (const auto& [number, rank] : ranks) {
    if (!is_alive(rank->pid)) {
      activities.emplace_back("has exited");
      continue;
    }
    if (!rank->stall) return std::nullopt;
    if (rank->stall->is_on_gpu && on_gpu == nullptr) on_gpu = rank;
    if (rank->stall->is_in_triton) {
      deadlock.refusal = {
          "a Triton kernel on a stream that waits for a rank, which waits for this one",
          {.name = "", .frames = rank->stall->frames}};
    }
    activities.push_back(describe_stall(*rank->stall));
    deadlock.pids.push_back(rank->pid);
  }
  if (on_gpu == nullptr || std::ssize(ranks) < on_gpu->size) return std::nullopt;
  deadlock.finding = {
      .check = Check::completion,
      .kind = "hang",
      .rank = on_gpu->rank,
      .message = "hangs in a deadlock: every live rank waits for another",
      .detail = describe_activities(activities),
      .likely =
          "all ranks must issue the same collectives, in the same order and of the same size. "
          "Transfers that wait for each other belong in one batch_isend_irecv",
      .source = users_line(on_gpu->stall->frames)};
  return deadlock;
}

}  // namespace

std::vector<JobDeadlock> find_deadlocks(const std::vector<GpuRank>& ranks,
                                        const std::function<bool(int pid)>& is_alive) {
  std::map<std::pair<std::string, int>, JobRanks> jobs;
  for (const GpuRank& each : ranks) {
    JobRanks& job = jobs[{each.job, each.size}];
    if (job.contains(each.rank)) job.clear();  // A later job has the same name.
    job[each.rank] = &each;
  }
  std::vector<JobDeadlock> deadlocks;
  for (const auto& [name, job] : jobs) {
    if (auto found = judge_job(job, is_alive)) deadlocks.push_back(*std::move(found));
  }
  return deadlocks;
}

}  // namespace rankcheck
