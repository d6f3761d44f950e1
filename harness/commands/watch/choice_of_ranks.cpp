#include "harness/commands/watch/choice_of_ranks.h"

namespace rankcheck::watch {

Watched launch_on_fitting_ranks(ScriptSpec& spec,
                                const std::function<Watched(const ScriptSpec&)>& launch) {
  constexpr int kRanksWhenNeeded = 2;
  if (spec.ranks) return launch(spec);
  spec.is_on_trial = true;
  Watched watched = launch(spec);
  if (!watched.observation.wants_launcher() && !watched.observation.trains_alone()) return watched;

  // One that can do without a launcher may have looked for its variables only for a log.
  spec.is_on_trial = watched.observation.trains_alone();
  spec.ranks = kRanksWhenNeeded;
  const bool has_written = watched.observation.has_written();
  watched = launch(spec);
  if (watched.observation.trains_alone()) {
    spec.is_on_trial = false;
    spec.ranks.reset();
    watched = launch(spec);
  }
  const Judgement judgement = watched.observation.judge(watched.timed_out, {});
  if (has_written && !judgement.took_step && !judgement.findings.empty()) {
    watched.observation.abandon(
        "the script was started again, to run it on several ranks, and failed before its first "
        "step. The files of its first start may be the cause, so remove them and pass --ranks: " +
        judgement.findings.front().message);
  }
  return watched;
}

}  // namespace rankcheck::watch
