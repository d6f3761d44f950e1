#include "harness/cli/across_ranks.h"

#include <fmt/format.h>

#include "harness/launch/cluster/agent.h"
#include "harness/launch/cluster/cluster.h"
#include "harness/support/interrupt.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

void fit_to_launcher(SharedOptions& options, const Launcher& launcher) {
  std::set<int>& ranks = options.axes.ranks;
  if (ranks.empty()) ranks = {launcher.size};
  if (*ranks.rbegin() > launcher.size) {
    throw UsageError(fmt::format("--ranks: {} started {}, so the choices are 1 to {}",
                                 launcher.name, count_of(launcher.size, "rank"), launcher.size));
  }
  if (options.jobs.value_or(1) != 1) {
    throw UsageError(fmt::format("--jobs: under {}, one case runs at a time", launcher.name));
  }
  options.jobs = 1;
}

}  // namespace

int run_across_ranks(SharedOptions options,
                     const std::function<std::vector<TrainerCommand>()>& trainers,
                     const std::function<Conclusion(const SharedOptions&)>& command) {
  std::shared_ptr<Cluster> cluster;
  std::optional<int> leaders_status;
  const int status = exit_status([&] {
    const std::optional<Launcher> launcher = take_launcher();
    if (!launcher) return command(options);

    catch_interruptions();
    fit_to_launcher(options, *launcher);
    const std::vector<TrainerCommand> commands = trainers();
    if (launcher->rank != 0) {
      leaders_status = serve_leader(join_leader(*launcher, join_limit(options.timeout)), commands,
                                    options.timeout);
      return Conclusion::no_verdict;
    }
    options.cluster = cluster = std::make_shared<Cluster>(*launcher, commands, options.timeout);
    return command(options);
  });
  // Only now: a launcher kills the other ranks as soon as one exits with a failure.
  if (cluster) cluster->dismiss(status);
  return leaders_status.value_or(status);
}

}  // namespace rankcheck
