#include "harness/watch/choice_of_ranks.h"

#include <algorithm>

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
  watched = launch(order);
  if (watched.observation.trains_alone()) {
    order.is_on_trial = false;
    order.ranks.reset();
    watched = launch(order);
  }
  const Judgement judgement = watched.observation.judge(watched.timed_out, {});
  const auto trips_over_first_start = [](const Finding& finding) {
    return finding.message.starts_with("FileExistsError");
  };
  if (!judgement.took_step && std::ranges::any_of(judgement.findings, trips_over_first_start)) {
    watched.observation.abandon(
        "the script was started a second time, to find out whether it runs on several ranks, and "
        "failed on a file that already exists: pass --ranks");
  }
  return watched;
}

}  // namespace rankcheck::watch
