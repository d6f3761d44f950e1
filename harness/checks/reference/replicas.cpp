// Weights, optimizer state, learning rate and loss scale are identical on all ranks.
#include <fmt/format.h>

#include "harness/checks/reference/axes.h"
#include "harness/checks/reference/checks.h"
#include "harness/checks/reference/differences.h"

namespace rankcheck {
namespace {

std::vector<Finding> differences(const Step& ours, const Step& first) {
  std::vector<Finding> findings;
  const auto add_tensor = [&](const char* kind, const std::optional<Difference>& difference,
                              std::string_view when) {
    if (!difference) return;
    findings.push_back(
        {.kind = kind,
         .tensor = difference->tensor,
         .message = fmt::format("{} differs from rank 0's {} the update", difference->tensor, when),
         .detail = difference->detail});
  };
  const auto add_number = [&](const char* kind, std::string_view name, double value,
                              double wanted) {
    if (value == wanted) return;
    findings.push_back(
        {.kind = kind,
         .message = fmt::format("the {} is {}, but {} on rank 0", name, value, wanted),
         .expected = wanted,
         .observed = value});
  };
  for (const auto side : {Snapshot::before, Snapshot::after}) {
    const std::string_view when = side == Snapshot::before ? "before" : "after";
    const std::optional<Difference> weights = first_weight_difference(side(ours), side(first));
    add_tensor("weights", weights, when);
    if (!weights)
      add_tensor("optimizer-state", first_state_difference(side(ours), side(first)), when);
  }
  add_number("learning-rate", "learning rate", ours.learning_rate, first.learning_rate);
  add_number("loss-scale", "loss scale", ours.loss_scale.value_or(1), first.loss_scale.value_or(1));
  return findings;
}

}  // namespace

CheckResult check_replicas(const Subject& subject) {
  const Launch& launch = subject.launch;
  if (launch.processes() == 1) return CheckResult::not_applicable();
  if (launch.common_steps() == 0) return CheckResult::no_evidence("no step was taken by all ranks");
  CheckResult result;
  for (int step = 0; step < launch.common_steps(); ++step) {
    for (int rank = 1; rank < launch.processes(); ++rank) {
      for (Finding& finding :
           differences(launch.traces[rank].steps[step], launch.traces[0].steps[step])) {
        finding.rank = rank;
        finding.step = step;
        if (launch.job.parallel && finding.kind == "weights") {
          locate_in_mesh(finding, launch, Compared::weights);
        }
        result.note(finding);
      }
    }
  }
  return result;
}

}  // namespace rankcheck
