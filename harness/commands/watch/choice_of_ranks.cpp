#include "harness/commands/watch/choice_of_ranks.h"

namespace rankcheck::watch {

Watched launch_on_fitting_ranks(Order& order, const std::function<Watched(const Order&)>& launch) {
  constexpr int kRanksWhenNeeded = 2;
  if (order.ranks) return launch(order);
  order.is_on_trial = true;
  Watched watched = launch(order);
  if (!watched.observation.wants_launcher() && !watched.observation.trains_alone()) return watched;

  // One that can do without a launcher may have looked for its variables only for a log.
  order.is_on_trial = watched.observation.trains_alone();
  order.ranks = kRanksWhenNeeded;
  const bool has_written = watched.observation.has_written();
  watched = launch(order);
  if (watched.observation.trains_alone()) {
    order.is_on_trial = false;
    order.ranks.reset();
    watched = launch(order);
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
