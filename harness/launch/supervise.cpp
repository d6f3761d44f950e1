#include "harness/launch/supervise.h"

#include <algorithm>
#include <set>

#include "harness/support/interrupt.h"
#include "harness/trace/waits.h"

namespace rankcheck {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{20};

// The launch has failed for certain and all its ranks wait. This lets an error surface that is
// about to, such as Gloo's abort on a message of the wrong size.
constexpr Seconds kWhenAllWait{0.1};
// The launch has failed for certain, but a rank that is at work may yet fail in its own way.
constexpr Seconds kWhenSomeWork{10};

bool is_running(const RankEnd& end) { return end.ending == Ending::stopped; }
bool has_failed(const RankEnd& end) { return !is_running(end) && end.ending != Ending::returned; }

/// By rank. One grows whenever its rank records anything.
std::vector<std::uintmax_t> trace_sizes(const fs::path& launch_folder, int processes) {
  std::vector<std::uintmax_t> sizes(processes);
  for (int rank = 0; rank < processes; ++rank) {
    std::error_code absent;
    const std::uintmax_t size = fs::file_size(RankFiles(launch_folder, rank).events, absent);
    if (!absent) sizes[rank] = size;
  }
  return sizes;
}

/// Ranks do not all die at one instant, and the later ones would record the earlier ones' deaths
/// as errors of their own. So the traces are cut back to what they were when this was decided.
void stop_ranks(std::span<RankHost* const> hosts, const fs::path& launch_folder,
                std::span<const RankEnd> ends) {
  const auto sizes = trace_sizes(launch_folder, static_cast<int>(ends.size()));
  for (RankHost* host : hosts) host->stop();
  for (const RankEnd& end : ends) {
    const fs::path events = RankFiles(launch_folder, end.rank).events;
    if (is_running(end) && fs::exists(events)) fs::resize_file(events, sizes[end.rank]);
  }
}

/// Reads the traces only when they have gone quiet, so a healthy launch costs next to nothing.
class StallDetector {
 public:
  StallDetector(fs::path launch_folder, int processes, bool errors_spread)
      : folder_(std::move(launch_folder)), processes_(processes), errors_spread_(errors_spread) {}

  bool has_stalled(std::span<const RankEnd> ends) {
    const Progress progress{trace_sizes(folder_, processes_),
                            std::ranges::count_if(ends, is_running)};
    if (progress != progress_) {
      progress_ = progress;
      quiet_since_ = Clock::now();
      examined_ = false;
    }
    const Seconds quiet = Clock::now() - quiet_since_;
    if (quiet < kWhenAllWait) return false;
    if (!std::exchange(examined_, true)) {
      std::vector<Trace> traces(processes_);
      for (int rank = 0; rank < processes_; ++rank) traces[rank] = read_trace(folder_, rank);
      patience_ = patience(traces, ends);
      if (errors_spread_ && std::ranges::any_of(ends, has_failed)) patience_ = kWhenSomeWork;
    }
    return patience_ && quiet >= *patience_;
  }

 private:
  using Progress = std::pair<std::vector<std::uintmax_t>, std::ptrdiff_t>;
  fs::path folder_;
  int processes_;
  bool errors_spread_;
  Progress progress_;
  Clock::time_point quiet_since_ = Clock::now();
  bool examined_ = false;
  std::optional<Seconds> patience_;
};

}  // namespace

std::optional<Seconds> patience(std::span<const Trace> traces, std::span<const RankEnd> ends) {
  const auto has_ended = [&](int rank) { return !is_running(ends[rank]); };
  bool doomed = std::ranges::any_of(
      ends, [&](const RankEnd& end) { return !is_running(end) && !traces[end.rank].finished; });
  std::set<int> waiting;
  for (const Wait& wait : find_waits(traces)) {
    waiting.insert(wait.rank);
    doomed = doomed || !wait.differing.empty() || std::ranges::any_of(wait.absent, has_ended);
  }
  if (!doomed) return std::nullopt;
  const bool all_wait = std::ranges::all_of(
      ends, [&](const RankEnd& end) { return !is_running(end) || waiting.contains(end.rank); });
  return all_wait ? kWhenAllWait : kWhenSomeWork;
}

Outcome supervise(std::span<RankHost* const> hosts, const fs::path& launch_folder, int processes,
                  Seconds timeout, bool errors_spread) {
  Outcome outcome;
  for (int rank = 0; rank < processes; ++rank) outcome.ends.push_back({.rank = rank});
  std::vector<int> descriptors;
  for (const RankHost* host : hosts) descriptors.push_back(host->descriptor());

  const Clock::time_point deadline = after(timeout);
  StallDetector detector(launch_folder, processes, errors_spread);
  while (true) {
    for (RankHost* host : hosts) {
      for (const RankEnd& end : host->collect()) outcome.ends.at(end.rank) = end;
    }
    throw_if_interrupted();
    if (std::ranges::none_of(outcome.ends, is_running) || detector.has_stalled(outcome.ends)) break;
    if (Clock::now() > deadline) {
      outcome.timed_out_after_s = timeout.count();
      break;
    }
    wait_for_input(descriptors, kPollPeriod);
  }
  stop_ranks(hosts, launch_folder, outcome.ends);
  return outcome;
}

}  // namespace rankcheck
