#include "harness/checks/consistency/isolation.h"

#include <fmt/format.h>

#include <algorithm>

namespace rankcheck::watch {

Findings check_isolation(std::span<const std::shared_ptr<const Step>> first_updates,
                         const Dataflow& dataflow, const StepMatcher::Conclusions& compared) {
  const int ranks = static_cast<int>(first_updates.size());
  Components connected(ranks);
  std::vector<bool> is_data_parallel(ranks);
  const auto join = [&](int first, int second, bool over_data) {
    if (first == second || std::min(first, second) < 0 || std::max(first, second) >= ranks) return;
    connected.join(first, second);
    if (over_data) is_data_parallel[first] = is_data_parallel[second] = true;
  };
  for (const auto& [rank, partner, over_data] : compared.declared_partners) {
    join(rank, partner, over_data);
  }
  for (int first = 0; first < ranks; ++first) {
    for (int second = first + 1; second < ranks; ++second) {
      const PairFlow flow = dataflow.between(first, second);
      if (flow.traffic.empty() && !compared.come_together.contains({first, second})) continue;
      join(first, second, !flow.share_activations);
    }
  }

  Findings findings;
  for (int first = 0; first < ranks; ++first) {
    for (int second = first + 1; first_updates[first] && second < ranks; ++second) {
      const std::shared_ptr<const Step>& step = first_updates[second];
      if (!step || connected.together(first, second)) continue;
      // The script has made a group for each of several models. Replicas are compared even so.
      if (is_data_parallel[first] && is_data_parallel[second]) continue;
      const bool has_stage =
          dataflow.is_given_gradients(first) || dataflow.is_given_gradients(second);
      if (has_stage && !dataflow.is_pipelined()) {
        findings.cannot_tell(
            Check::replicas,
            fmt::format(
                "cannot tell whether ranks {} and {} train together: one runs backward() from a "
                "gradient, as a pipeline's stage does, but no tensor is seen to pass between them",
                first, second));
        continue;
      }
      findings.note(
          {.check = Check::gradient,
           .kind = "unsynchronized",
           .rank = second,
           .step = step->step,
           .message = fmt::format("trains a model of its own, which rank {} has no part in", first),
           .detail = "they exchange no gradients, no weights and no activations that feed the loss",
           .likely = "wrap the model in DistributedDataParallel, or all-reduce its gradients\n"
                     "if each rank is to train its own, pass --ignore gradient/unsynchronized",
           .source = step->backward ? step->backward : step->source});
    }
  }
  return findings;
}

}  // namespace rankcheck::watch
