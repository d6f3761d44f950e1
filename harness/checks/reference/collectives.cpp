// All ranks of a group issue the same collectives, in the same order, on like tensors.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "harness/checks/liveness/trainer_ranks.h"
#include "harness/checks/reference/checks.h"

namespace rankcheck {

CheckResult check_collectives(const Subject& subject) {
  const std::vector<Trace>& traces = subject.launch.traces;
  if (traces.size() == 1) return CheckResult::not_applicable();
  // A rank that a disruption takes away leaves its peers to end in whatever way they can.
  const auto died_of_it = [](const RankEnd& end) {
    return end.ending == Ending::signalled && end.code == SIGTERM;
  };
  const std::optional<int> victim = subject.launch.victim();
  if (subject.launch.kind == LaunchKind::disrupted &&
      (!victim || subject.launch.disruption->kind != DisruptionKind::sigterm ||
       died_of_it(subject.launch.outcome.ends[*victim]))) {
    return CheckResult::not_applicable();
  }
  if (std::ranges::all_of(traces, [](const Trace& trace) { return trace.collectives.empty(); })) {
    return CheckResult::no_evidence("no rank issued a collective");
  }

  CheckResult result;
  const RankSnapshot snapshot = snapshot_of(traces, subject.launch.outcome.ends);
  if (const Wait* wait = snapshot.mismatch()) {
    const int rank = wait->differing_from(wait->rank()).front();
    const Collective& call = wait->issued.at(rank);
    result.note(
        Finding{.kind = "mismatch",
                .rank = rank,
                .step = call.steps_done,
                .message = fmt::format("collective {} is {}, but on rank {} it is {}", wait->index,
                                       call.signature(), wait->rank(), wait->call().signature())});
  }
  if (const std::optional<RankSnapshot::Absence> absence = snapshot.absence()) {
    const Wait& wait = *absence->wait;
    result.note(Finding{.kind = "missing",
                        .rank = absence->rank,
                        .step = wait.call().steps_done,
                        .message = fmt::format("finished without rank {}'s collective {}, {}",
                                               wait.rank(), wait.index, wait.call().signature())});
  }
  return result;
}

}  // namespace rankcheck
