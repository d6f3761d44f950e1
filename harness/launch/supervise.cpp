#include "harness/launch/supervise.h"

#include <algorithm>
#include <set>

#include "harness/checks/liveness/trainer_ranks.h"
#include "harness/support/interrupt.h"
#include "harness/support/scratch.h"
#include "harness/trace/excess.h"

namespace rankcheck {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{20};

// The launch has failed for certain and all its ranks wait. This lets an error surface that is
// about to, such as Gloo's abort on a message of the wrong size.
constexpr Seconds kWhenAllWait{0.1};
// A trace does not say whether a rank waits for its collective or works on beside it. The kernel
// does, and this is for a verdict that rests on its word.
constexpr Seconds kWhenBlocked{0.5};
// The launch has failed for certain, but a rank that is at work may yet fail in its own way.
constexpr Seconds kWhenSomeWork{10};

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
  StallDetector(std::span<RankHost* const> hosts, fs::path launch_folder, bool errors_spread)
      : hosts_(hosts), folder_(std::move(launch_folder)), errors_spread_(errors_spread) {}

  bool has_stalled(std::span<const RankEnd> ends) {
    const Progress progress{trace_sizes(folder_, static_cast<int>(ends.size())),
                            std::ranges::count_if(ends, is_running)};
    if (progress != progress_) {
      progress_ = progress;
      quiet_since_ = Clock::now();
      // Long traces wait longer, or slow steps would have them read again after each.
      next_look_ = after(std::max(kWhenAllWait, reading_time_));
      traces_.clear();
      blocked_.clear();
    }
    if (Clock::now() < next_look_) return false;
    const Seconds quiet = Clock::now() - quiet_since_;
    const std::optional<Seconds> limit = look(ends);
    next_look_ = after(kWhenAllWait);
    return limit && quiet >= *limit;
  }

 private:
  std::optional<Seconds> look(std::span<const RankEnd> ends) {
    if (errors_spread_ && std::ranges::any_of(ends, has_failed)) return kWhenSomeWork;
    if (traces_.empty()) {
      const Clock::time_point start = Clock::now();
      traces_ = read_traces(folder_, static_cast<int>(ends.size()));
      reading_time_ = Clock::now() - start;
    }
    // Twice in a row, since a rank at work also passes through a lock now and then.
    std::set<int> now;
    std::set<int> twice;
    for (const RankEnd& end : ends) {
      const auto holds_it = [&](const RankHost* host) { return host->is_blocked(end.rank); };
      if (!is_running(end) || std::ranges::none_of(hosts_, holds_it)) continue;
      now.insert(end.rank);
      if (blocked_.contains(end.rank)) twice.insert(end.rank);
    }
    blocked_ = std::move(now);
    return patience(traces_, ends, twice);
  }

  using Progress = std::pair<std::vector<std::uintmax_t>, std::ptrdiff_t>;
  std::span<RankHost* const> hosts_;
  fs::path folder_;
  bool errors_spread_;
  Progress progress_;
  Clock::time_point quiet_since_;
  Clock::time_point next_look_;
  Seconds reading_time_{0};
  std::vector<Trace> traces_;  ///< As of this quiet spell; empty until its first look.
  std::set<int> blocked_;      ///< At the last look.
};

}  // namespace

std::vector<std::uintmax_t> trace_sizes(const fs::path& launch_folder, int processes) {
  std::vector<std::uintmax_t> sizes(processes);
  for (int rank = 0; rank < processes; ++rank) {
    std::error_code absent;
    const std::uintmax_t size = fs::file_size(RankFiles(launch_folder, rank).events, absent);
    if (!absent) sizes[rank] = size;
  }
  return sizes;
}

void collect_ends(std::span<RankHost* const> hosts, const fs::path& launch_folder,
                  std::vector<RankEnd>& ends) {
  for (RankHost* host : hosts) {
    for (const RankEnd& end : host->collect()) {
      // A rank that cannot write fails, through no fault of its trainer's.
      const auto full = has_failed(end) ? find_full_disk(launch_folder) : std::nullopt;
      if (full) throw HarnessError(*full);
      RankEnd& known = ends.at(end.rank);
      if (!has_run_away(known)) known = end;
    }
  }
}

std::optional<Seconds> patience(std::span<const Trace> traces, std::span<const RankEnd> ends,
                                const std::set<int>& blocked) {
  bool doomed = std::ranges::any_of(
      ends, [&](const RankEnd& end) { return !is_running(end) && !traces[end.rank].finished; });
  const RankSnapshot snapshot = snapshot_of(traces, ends, blocked);
  std::set<int> idle;
  for (const Wait& wait : snapshot.waits) {
    // A receive may be posted long before it is needed.
    if (wait.call().is_transfer() && !blocked.contains(wait.rank())) continue;
    for (const auto& [rank, call] : wait.issued) idle.insert(rank);
    doomed = doomed || snapshot.cannot_complete(wait);
  }
  const auto all_are_idle = [&] {
    return std::ranges::all_of(
        ends, [&](const RankEnd& end) { return !is_running(end) || idle.contains(end.rank); });
  };
  if (doomed && all_are_idle()) return kWhenAllWait;
  if (!doomed && snapshot.deadlocked_ranks().empty()) return std::nullopt;
  idle.insert(blocked.begin(), blocked.end());
  return all_are_idle() ? kWhenBlocked : kWhenSomeWork;
}

Outcome supervise(std::span<RankHost* const> hosts, const fs::path& launch_folder, int processes,
                  Seconds timeout, bool errors_spread) {
  Outcome outcome;
  for (int rank = 0; rank < processes; ++rank) outcome.ends.push_back({.rank = rank});
  std::vector<int> descriptors;
  for (const RankHost* host : hosts) descriptors.push_back(host->descriptor());

  const Clock::time_point deadline = after(timeout);
  StallDetector detector(hosts, launch_folder, errors_spread);
  bool released = false;
  while (true) {
    collect_ends(hosts, launch_folder, outcome.ends);
    throw_if_interrupted();
    if (std::ranges::any_of(outcome.ends, has_run_away)) break;
    if (std::ranges::none_of(outcome.ends, is_running) || detector.has_stalled(outcome.ends)) break;
    if (errors_spread && !released && std::ranges::any_of(outcome.ends, has_failed)) {
      for (RankHost* host : hosts) host->release();
      released = true;
    }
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
