// Every rank ends cleanly and in time. Blames the ranks that failed, not those they took down.
// After a fatal disruption, any ending will do that comes in time and hides no loss.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/checks/liveness/waits.h"
#include "harness/checks/reference/checks.h"
#include "harness/support/text.h"
#include "harness/trace/excess.h"

namespace rankcheck {
namespace {

int steps_done(const Trace& trace) { return static_cast<int>(trace.steps.size()); }

/// Nothing for a rank that has yet to begin training.
std::optional<int> current_step(const Trace& trace) {
  if (trace.steps.empty() && trace.unfinished_step.empty()) return std::nullopt;
  return steps_done(trace);
}

/// The process is gone without a word. Only that closes connections under its peers: a rank that
/// throws stays alive.
bool has_died(const Launch& launch, int rank) {
  const Ending ending = launch.outcome.ends.at(rank).ending;
  const Trace& trace = launch.traces[rank];
  return (ending == Ending::exited || ending == Ending::signalled) && !trace.finished &&
         !trace.error;
}

Finding death(const Launch& launch, int rank) {
  const RankEnd& end = launch.outcome.ends[rank];
  Finding finding{.kind = "crash",
                  .rank = rank,
                  .step = current_step(launch.traces[rank]),
                  .message = fmt::format("exited with status {}", end.code),
                  .detail = launch.log_tails.at(rank)};
  if (end.ending == Ending::signalled) {
    finding.message = "died of " + signal_name(end.code);
  } else if (end.code == 0) {
    finding.kind = "early-exit";
    finding.message += " before its trainer returned";
  }
  return finding;
}

Finding thrown(const Trace& trace, int rank) {
  const std::string& error = *trace.error;
  const std::size_t line_end = error.find('\n');
  return {.kind = "crash",
          .rank = rank,
          .step = current_step(trace),
          .message = "threw: " + error.substr(0, line_end),
          .detail = line_end == std::string::npos ? "" : error.substr(line_end + 1)};
}

std::string describe_excess(Excess excess) {
  if (excess == Excess::trace) return "its trace grew beyond all that the job could need";
  if (excess == Excess::writing) return "it wrote gigabytes to its log or to other files";
  return "it took gigabytes of memory";
}

/// The whole launch was stopped for it, so how the others ended says nothing.
std::optional<Finding> runaway(const Launch& launch) {
  for (const RankEnd& end : launch.outcome.ends) {
    if (!has_run_away(end)) continue;
    return Finding{.kind = "runaway",
                   .rank = end.rank,
                   .step = current_step(launch.traces[end.rank]),
                   .message = "was stopped: " + describe_excess(excess_of(end)),
                   .detail = launch.log_tails.at(end.rank),
                   .likely = "a loop that never ends, or a leak"};
  }
  return std::nullopt;
}

std::vector<Finding> crashes(const Launch& launch) {
  bool any_died = false;
  for (int rank = 0; rank < launch.processes(); ++rank) any_died |= has_died(launch, rank);
  std::vector<Finding> findings;
  for (int rank = 0; rank < launch.processes(); ++rank) {
    const Trace& trace = launch.traces[rank];
    const bool was_with_peers =
        !trace.connected || (trace.ends_in_collective && !trace.collectives.back().refused);
    if (has_died(launch, rank)) {
      findings.push_back(death(launch, rank));
    } else if (trace.error && !(any_died && was_with_peers)) {
      findings.push_back(thrown(trace, rank));
    }
  }
  return findings;
}

std::string describe(const Wait& wait) {
  std::vector<int> awaited = wait.absent;
  awaited.insert(awaited.end(), wait.differing.begin(), wait.differing.end());
  std::ranges::sort(awaited);
  return fmt::format("in {} {}, {}, for {}",
                     is_transfer(wait.collective->operation) ? "transfer" : "collective",
                     wait.index, signature(*wait.collective), name_ranks(awaited));
}

/// One line for each thing that ranks were doing when the launch was stopped.
std::string who_does_what(const Launch& launch, const std::vector<Wait>& waits) {
  std::vector<std::string> activities;
  for (int rank = 0; rank < launch.processes(); ++rank) {
    const Trace& trace = launch.traces[rank];
    const auto wait = std::ranges::find(waits, rank, &Wait::rank);
    std::string activity = "running, after " + count_of(trace.steps.size(), "step");
    if (!trace.connected) activity = "not connected yet";
    if (wait != waits.end()) activity = "waiting " + describe(*wait);
    if (trace.error || has_died(launch, rank)) activity = "gone";
    if (trace.finished) activity = "finished, after " + count_of(trace.steps.size(), "step");
    activities.push_back(std::move(activity));
  }
  return describe_activities(activities);
}

const char* likely_cause_of_hang(const std::vector<Wait>& waits) {
  if (is_transfer(waits.front().collective->operation)) {
    return "a send or a receive that lacks its other half, or two ranks that both send or both "
           "receive first";
  }
  std::set<int> waiting;
  for (const Wait& wait : waits) waiting.insert(wait.rank);
  return find_deadlocked(waits, waiting).empty()
             ? "a collective under a condition that differs between the ranks"
             : "the ranks use their groups in different orders";
}

/// Nothing if no rank was stopped at work.
std::optional<Finding> standstill(const Launch& launch) {
  std::vector<Wait> waits = find_waits(launch.traces);
  std::erase_if(waits, [&](const Wait& wait) { return launch.traces[wait.rank].finished; });
  std::optional<int> busy;
  for (int rank = 0; rank < launch.processes() && !busy; ++rank) {
    const bool is_waiting = std::ranges::count(waits, rank, &Wait::rank) > 0;
    const bool was_stopped = launch.outcome.ends[rank].ending == Ending::stopped;
    if (was_stopped && !launch.traces[rank].finished && !is_waiting) busy = rank;
  }
  if (busy && launch.outcome.timed_out_after_s) {
    return Finding{
        .kind = "timeout",
        .rank = busy,
        .step = current_step(launch.traces[*busy]),
        .message = fmt::format("was still running after {:g} s", *launch.outcome.timed_out_after_s),
        .detail = who_does_what(launch, waits),
        .likely = "it is stuck, or it needs a longer --timeout"};
  }
  if (waits.empty()) return std::nullopt;
  const Wait& first = waits.front();
  return Finding{.kind = "hang",
                 .rank = first.rank,
                 .step = first.collective->steps_done,
                 .message = "hangs " + describe(first),
                 .detail = who_does_what(launch, waits),
                 .likely = likely_cause_of_hang(waits)};
}

/// `victim` is the rank that a fatal disruption struck.
std::string describe_strike(const Launch& launch, int victim) {
  return fmt::format("rank {} {}", victim, *launch.traces[victim].disruption);
}

std::optional<Finding> false_success(const Launch& launch, int victim) {
  const std::vector<RankEnd>& ends = launch.outcome.ends;
  // Only SIGTERM is a request, which a trainer may grant by ending early and well.
  const bool is_failure = launch.disruption->kind != DisruptionKind::sigterm ||
                          ends[victim].ending == Ending::signalled;
  for (int rank = 0; is_failure && rank < launch.processes(); ++rank) {
    const Trace& trace = launch.traces[rank];
    const bool claims_success =
        trace.finished || (ends[rank].ending == Ending::exited && ends[rank].code == 0);
    const bool did_all_together = steps_done(trace) == launch.job.total_steps() &&
                                  steps_done(launch.traces[victim]) == steps_done(trace);
    if (!claims_success || did_all_together) continue;
    return Finding{.kind = "false-success",
                   .rank = rank,
                   .step = current_step(trace),
                   .message = "ended without an error, although " + describe_strike(launch, victim),
                   .likely = "the error is caught and dropped, so no restart follows"};
  }
  return std::nullopt;
}

std::optional<Finding> straggler(const Launch& launch, int victim) {
  const std::vector<RankEnd>& ends = launch.outcome.ends;
  const bool any_is_gone = std::ranges::any_of(ends, [](const RankEnd& end) {
    return end.ending != Ending::stopped && end.ending != Ending::returned;
  });
  // Gloo fails a collective once a peer is gone. NCCL waits on, until its watchdog ends that.
  const bool waits_have_failed = any_is_gone && launch.job.backend != Backend::nccl;
  const auto waits = waits_have_failed ? std::vector<Wait>() : find_waits(launch.traces);
  for (int rank = 0; rank < launch.processes(); ++rank) {
    const Trace& trace = launch.traces[rank];
    const bool is_waiting = std::ranges::count(waits, rank, &Wait::rank) > 0;
    if (ends[rank].ending != Ending::stopped || trace.finished) continue;
    if (is_waiting && any_is_gone) continue;
    return Finding{.kind = is_waiting ? "hang" : "timeout",
                   .rank = rank,
                   .step = current_step(trace),
                   .message = "did not end after " + describe_strike(launch, victim),
                   .detail = who_does_what(launch, waits),
                   .likely = is_waiting ? "the ranks did not agree on when to stop"
                                        : "it waits for its peer, or retries, with no deadline"};
  }
  return std::nullopt;
}

/// A rank that left in silence comes first, since it may be what another waits for.
std::optional<Finding> judge_aftermath(const Launch& launch, int victim) {
  const std::optional<Finding> finding = false_success(launch, victim);
  return finding ? finding : straggler(launch, victim);
}

CheckResult never_struck(const Disruption& disruption) {
  return CheckResult::no_evidence(
      fmt::format("the disruption {} never struck: no rank came to that point", disruption.kind));
}

}  // namespace

CheckResult check_completion(const Subject& subject) {
  const Launch& launch = subject.launch;
  // Another job may have taken it, so this is no finding against the trainer.
  if (std::ranges::count(launch.outcome.ends, Excess::last_memory, excess_of) > 0) {
    return CheckResult::no_evidence("the machine ran out of memory, so the ranks were stopped");
  }
  if (const std::optional<Finding> finding = runaway(launch)) return {{*finding}};
  for (int rank = 0; rank < launch.processes(); ++rank) {
    const Trace& trace = launch.traces[rank];
    if (trace.damage) {
      return CheckResult::no_evidence(
          fmt::format("rank {}'s trace is damaged at {}", rank, *trace.damage));
    }
    if (trace.unsupported && !trace.finished) {
      return CheckResult::no_evidence(
          fmt::format("rank {} needs what rankcheck cannot do: {}", rank, *trace.unsupported));
    }
  }
  if (launch.kind == LaunchKind::disrupted && !launch.victim() && launch.is_complete()) {
    // Which rank makes a folder, and so how many operations each has, can differ between launches.
    const bool another_was = std::ranges::any_of(
        subject.evidence.launches, [](const Launch& other) { return other.victim().has_value(); });
    return another_was ? CheckResult::not_applicable() : never_struck(*launch.disruption);
  }
  if (launch.kind == LaunchKind::disrupted && launch.victim()) {
    CheckResult result;
    result.note(judge_aftermath(launch, *launch.victim()));
    return result;
  }
  if (std::vector<Finding> findings = crashes(launch); !findings.empty()) return {findings};
  if (const std::optional<Finding> finding = standstill(launch)) return {{*finding}};

  for (int rank = 0; rank < launch.processes(); ++rank) {
    if (!launch.traces[rank].finished) {
      return CheckResult::no_evidence(fmt::format("rank {}'s trace is cut off", rank));
    }
  }
  if (launch.kind == LaunchKind::main && !launch.has_steps() && !launch.shard_defect) {
    return CheckResult::no_evidence("the trainer returned, but no optimizer step was seen");
  }
  if (launch.disruption && !launch.disruption->is_fatal() && !launch.victim())
    return never_struck(*launch.disruption);
  return {};
}

}  // namespace rankcheck
