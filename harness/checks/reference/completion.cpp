// Every rank ends cleanly and in time. Blames the ranks that failed, not those they took down.
// After a fatal disruption, any ending will do that comes in time and hides no loss.
#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/liveness/trainer_ranks.h"
#include "harness/checks/reference/checks.h"
#include "harness/support/text.h"
#include "harness/trace/excess.h"

namespace rankcheck {
namespace {

int steps_done(const Trace& trace) { return static_cast<int>(trace.steps.size()); }

Finding crash(const Launch& launch, const RankState& state, int rank) {
  const RankEnd& end = launch.outcome.ends[rank];
  Finding finding{.kind = "crash", .rank = rank, .step = state.step};
  if (state.phase == Phase::failed) {
    const std::string& error = state.failure->message;
    const std::size_t line_end = error.find('\n');
    finding.message = "threw: " + error.substr(0, line_end);
    if (line_end != std::string::npos) finding.detail = error.substr(line_end + 1);
    return finding;
  }
  finding.detail = launch.log_tails.at(rank);
  finding.message = fmt::format("exited with status {}", end.code);
  if (end.ending == Ending::signalled) {
    finding.message = "died of " + signal_name(end.code);
  } else if (end.code == 0) {
    finding.kind = "early-exit";
    finding.message += " before its trainer returned";
  }
  return finding;
}

std::string describe_excess(Excess excess) {
  if (excess == Excess::trace) return "its trace grew beyond all that the job could need";
  if (excess == Excess::writing) return "it wrote gigabytes to its log or to other files";
  return "it took gigabytes of memory";
}

/// The whole launch was stopped for it, so how the others ended says nothing.
std::optional<Finding> runaway(const Launch& launch, const RankSnapshot& snapshot) {
  for (const RankEnd& end : launch.outcome.ends) {
    if (!has_run_away(end)) continue;
    return Finding{.kind = "runaway",
                   .rank = end.rank,
                   .step = snapshot.ranks[end.rank].step,
                   .message = "was stopped: " + describe_excess(excess_of(end)),
                   .detail = launch.log_tails.at(end.rank),
                   .likely = "a loop that never ends, or a leak"};
  }
  return std::nullopt;
}

std::vector<Finding> crashes(const Launch& launch, const RankSnapshot& snapshot) {
  std::vector<Finding> findings;
  for (const int rank : snapshot.ranks_to_blame()) {
    findings.push_back(crash(launch, snapshot.ranks[rank], rank));
  }
  std::ranges::sort(findings, {}, &Finding::rank);
  return findings;
}

std::string describe(const Wait& wait, int rank) {
  std::vector<int> awaited = wait.differing_from(rank);
  awaited.insert(awaited.end(), wait.absent.begin(), wait.absent.end());
  std::ranges::sort(awaited);
  const Collective& call = wait.issued.at(rank);
  return fmt::format("in {} {}, {}, for {}", call.is_transfer() ? "transfer" : "collective",
                     wait.index, call.signature(), name_ranks(awaited));
}

/// One line for each thing that ranks were doing when the launch was stopped.
std::string who_does_what(const Launch& launch, const RankSnapshot& snapshot) {
  std::vector<std::string> activities;
  for (int rank = 0; rank < launch.processes(); ++rank) {
    const Trace& trace = launch.traces[rank];
    std::string activity = "running, after " + count_of(trace.steps.size(), "step");
    if (!trace.connected) activity = "not connected yet";
    if (const Wait* wait = snapshot.wait_of(rank)) activity = "waiting " + describe(*wait, rank);
    if (snapshot.ranks[rank].failure) activity = "gone";
    if (trace.finished) activity = "finished, after " + count_of(trace.steps.size(), "step");
    activities.push_back(std::move(activity));
  }
  return describe_activities(activities);
}

const char* likely_cause_of_hang(const RankSnapshot& snapshot, const Wait& wait) {
  if (wait.call().is_transfer()) {
    return "a send or a receive that lacks its other half, or two ranks that both send or both "
           "receive first";
  }
  return snapshot.cannot_complete(wait) || snapshot.deadlocked_ranks().empty()
             ? "a collective under a condition that differs between the ranks"
             : "the ranks use their groups in different orders";
}

/// Nothing if no rank was stopped at work.
std::optional<Finding> standstill(const Launch& launch, const RankSnapshot& snapshot) {
  const std::optional<int> busy = snapshot.rank_at_work();
  if (busy && launch.outcome.timed_out_after_s) {
    return Finding{
        .kind = "timeout",
        .rank = busy,
        .step = snapshot.ranks[*busy].step,
        .message = fmt::format("was still running after {:g} s", *launch.outcome.timed_out_after_s),
        .detail = who_does_what(launch, snapshot),
        .likely = "it is stuck, or it needs a longer --timeout"};
  }
  for (const Wait& wait : snapshot.waits) {
    for (const auto& [rank, call] : wait.issued) {
      if (snapshot.ranks[rank].phase == Phase::finished) continue;
      return Finding{.kind = "hang",
                     .rank = rank,
                     .step = call.steps_done,
                     .message = "hangs " + describe(wait, rank),
                     .detail = who_does_what(launch, snapshot),
                     .likely = likely_cause_of_hang(snapshot, wait)};
    }
  }
  return std::nullopt;
}

/// `victim` is the rank that a fatal disruption struck.
std::string describe_strike(const Launch& launch, int victim) {
  return fmt::format("rank {} {}", victim, *launch.traces[victim].disruption);
}

std::optional<Finding> false_success(const Launch& launch, const RankSnapshot& snapshot,
                                     int victim) {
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
                   .step = snapshot.ranks[rank].step,
                   .message = "ended without an error, although " + describe_strike(launch, victim),
                   .likely = "the error is caught and dropped, so no restart follows"};
  }
  return std::nullopt;
}

std::optional<Finding> straggler(const Launch& launch, RankSnapshot snapshot, int victim) {
  const std::vector<RankEnd>& ends = launch.outcome.ends;
  const bool any_is_gone = std::ranges::any_of(ends, [](const RankEnd& end) {
    return end.ending != Ending::stopped && end.ending != Ending::returned;
  });
  // Gloo fails a collective once a peer is gone. NCCL waits on, until its watchdog ends that.
  if (any_is_gone && launch.job.backend != Backend::nccl) snapshot.waits.clear();
  for (int rank = 0; rank < launch.processes(); ++rank) {
    const Trace& trace = launch.traces[rank];
    const bool is_waiting = snapshot.wait_of(rank) != nullptr;
    if (ends[rank].ending != Ending::stopped || trace.finished) continue;
    if (is_waiting && any_is_gone) continue;
    return Finding{.kind = is_waiting ? "hang" : "timeout",
                   .rank = rank,
                   .step = snapshot.ranks[rank].step,
                   .message = "did not end after " + describe_strike(launch, victim),
                   .detail = who_does_what(launch, snapshot),
                   .likely = is_waiting ? "the ranks did not agree on when to stop"
                                        : "it waits for its peer, or retries, with no deadline"};
  }
  return std::nullopt;
}

CheckResult never_struck(const Disruption& disruption) {
  return CheckResult::no_evidence(
      fmt::format("the disruption {} never struck: no rank came to that point", disruption.kind));
}

}  // namespace

CheckResult check_completion(const Subject& subject) {
  const Launch& launch = subject.launch;
  // Another program may have used up the memory, so the trainer is not blamed.
  if (std::ranges::count(launch.outcome.ends, Excess::last_memory, excess_of) > 0) {
    return CheckResult::no_evidence("the machine ran out of memory, so the ranks were stopped");
  }
  const RankSnapshot snapshot = snapshot_of(launch.traces, launch.outcome.ends);
  if (const std::optional<Finding> finding = runaway(launch, snapshot)) return {{*finding}};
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
    // A rank that left in silence comes first, since it may be what another waits for.
    CheckResult result;
    result.note(false_success(launch, snapshot, *launch.victim()));
    if (result.findings.empty()) result.note(straggler(launch, snapshot, *launch.victim()));
    return result;
  }
  if (std::vector<Finding> findings = crashes(launch, snapshot); !findings.empty())
    return {findings};
  if (const std::optional<Finding> finding = standstill(launch, snapshot)) return {{*finding}};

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
