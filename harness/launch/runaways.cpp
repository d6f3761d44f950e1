#include "harness/launch/runaways.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>
#include <vector>

#include "harness/launch/descendants.h"
#include "harness/launch/memory.h"
#include "harness/support/large_files.h"
#include "harness/trace/excess.h"

namespace rankcheck {
namespace {

constexpr std::int64_t kKiB = 1 << 10;
constexpr std::int64_t kMiB = 1 << 20;
constexpr std::int64_t kGiB = 1 << 30;

constexpr Seconds kCheckPeriod{0.1};
constexpr std::int64_t kTraceBytes = 64 * kMiB;
constexpr std::int64_t kTraceBytesPerBatch = kMiB;
constexpr std::int64_t kWrittenBytes = 4 * kGiB;  ///< Beside the trace.
constexpr std::int64_t kMemoryBytes = 4 * kGiB;
constexpr std::int64_t kLeastSpareBytes = kGiB;

std::int64_t process_number(pid_t pid, std::string_view file, std::string_view key) {
  return number_after(fmt::format("/proc/{}/{}", pid, file), key).value_or(0);
}

std::int64_t written_by(pid_t pid) { return process_number(pid, "io", "wchar:"); }

std::int64_t memory_of(pid_t pid) { return process_number(pid, "status", "RssAnon:") * kKiB; }

/// A page that several of them share counts once. This walks their page tables, which is slow.
std::int64_t joint_memory_of(pid_t rank, std::span<const pid_t> workers) {
  const auto share_of = [](pid_t pid) {
    return process_number(pid, "smaps_rollup", "Pss_Anon:") * kKiB;
  };
  std::int64_t memory = share_of(rank);
  for (const pid_t worker : workers) memory += share_of(worker);
  return memory;
}

std::int64_t size_of(const fs::path& file) {
  std::error_code absent;
  const std::uintmax_t size = fs::file_size(file, absent);
  return absent ? 0 : static_cast<std::int64_t>(size);
}

}  // namespace

std::int64_t trace_allowance(const Job& job) {
  const std::int64_t steps = job.total_steps();
  const std::int64_t validation_batches = 1 + (job.validation_samples() / job.data.batch_size);
  // A trainer validates at most twice for each step: within it, and for a checkpoint after it.
  const std::int64_t batches = steps * job.accumulation * (job.ranks / job.processes());
  const std::int64_t validations = job.validation ? 2 * steps * validation_batches : 0;
  return kTraceBytes + (batches * kTraceBytesPerBatch) + (validations * 16 * kKiB);
}

std::optional<RankEnd> find_runaway(std::span<const Usage> ranks, std::int64_t trace_allowance,
                                    std::int64_t spare_memory) {
  std::int64_t all_memory = 0;
  for (const Usage& each : ranks) {
    if (each.trace > trace_allowance) return runaway_end(each.rank, Excess::trace);
    if (each.written - each.trace > kWrittenBytes) return runaway_end(each.rank, Excess::writing);
    if (each.memory > kMemoryBytes) return runaway_end(each.rank, Excess::memory);
    all_memory += each.memory;
  }
  if (all_memory <= kMemoryBytes || spare_memory >= kLeastSpareBytes) return std::nullopt;
  return runaway_end(std::ranges::max_element(ranks, {}, &Usage::memory)->rank,
                     Excess::last_memory);
}

RunawayGuard::RunawayGuard(const LaunchSpec& spec)
    : folder_(spec.folder()),
      trace_allowance_(trace_allowance(spec.job)),
      stops_runaways_(spec.stops_runaways),
      next_check_(after(kCheckPeriod)) {}

std::optional<RankEnd> RunawayGuard::check() {
  if (pids_.empty() || Clock::now() < next_check_) return std::nullopt;
  const std::int64_t server_memory = memory_of(::getpid());
  std::map<pid_t, std::vector<pid_t>> workers = find_followers();
  std::vector<Usage> usage;
  for (const auto& [rank, pid] : pids_) {
    std::int64_t written = written_by(pid);
    for (const pid_t worker : workers[pid]) written += written_by(worker);
    const std::int64_t joint = workers[pid].empty() ? 0 : joint_memory_of(pid, workers[pid]);
    // A reading is too high if workers end during it, so it counts once the next one bears it out.
    const std::int64_t confirmed = std::min(joint, std::exchange(last_joint_memory_[rank], joint));
    const std::int64_t memory = std::max(memory_of(pid), confirmed);
    const RankFiles files(folder_, rank);
    // The log also has what the rank's daemons print.
    const auto printed = static_cast<std::int64_t>(hollow_log(files.log));
    usage.push_back({.rank = rank,
                     .trace = size_of(files.events) + size_of(files.tensors),
                     .written = std::max(printed, written),
                     .memory = std::max<std::int64_t>(0, memory - server_memory)});
  }
  next_check_ = after(kCheckPeriod);
  std::optional<RankEnd> end = find_runaway(usage, trace_allowance_, spare_memory());
  if (!end || !stops_runaways_) return std::nullopt;

  for (const auto& [rank, pid] : std::exchange(pids_, {})) {
    ::kill(-pid, SIGSTOP);
    // The judge reads each trace whole.
    const RankFiles files(folder_, rank);
    std::error_code ignored;
    for (const fs::path& file : {files.events, files.tensors}) {
      if (size_of(file) > trace_allowance_) fs::resize_file(file, trace_allowance_, ignored);
    }
  }
  return end;
}

}  // namespace rankcheck
