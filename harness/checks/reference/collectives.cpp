// All ranks of a group issue the same collectives, in the same order, on like tensors.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "harness/checks/liveness/waits.h"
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
  const std::vector<Wait> waits = find_waits(traces);
  for (const Wait& wait : waits) {
    const std::string issued = signature(*wait.collective);
    if (!wait.differing.empty()) {
      const auto other = std::ranges::find_if(waits, [&](const Wait& peer) {
        return peer.rank == wait.differing.front() &&
               peer.collective->group == wait.collective->group &&
               peer.collective->members == wait.collective->members;
      });
      result.note(
          Finding{.kind = "mismatch",
                  .rank = other->rank,
                  .step = other->collective->steps_done,
                  .message = fmt::format("collective {} is {}, but on rank {} it is {}", wait.index,
                                         signature(*other->collective), wait.rank, issued)});
    }
    // A rank that crashed or was stopped may have been about to issue it.
    for (const int rank : wait.absent) {
      if (!traces[rank].finished) continue;
      result.note(Finding{.kind = "missing",
                          .rank = rank,
                          .step = wait.collective->steps_done,
                          .message = fmt::format("finished without rank {}'s collective {}, {}",
                                                 wait.rank, wait.index, issued)});
    }
  }
  return result;
}

}  // namespace rankcheck
