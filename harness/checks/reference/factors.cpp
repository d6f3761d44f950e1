#include "harness/checks/reference/factors.h"

#include <fmt/format.h>

#include <vector>

#include "harness/checks/reference/axes.h"
#include "harness/checks/reference/tolerance.h"

namespace rankcheck {

std::optional<std::string> explain_factor(double factor, double tolerance, const Job& job,
                                          std::optional<double> loss_scale, std::string_view what) {
  struct Suspect {
    double value;
    std::string name;
    std::string too_large;
    std::string too_small;
  };
  const std::string_view workers = job.strategy == Strategy::dp ? "devices" : "ranks";
  const auto summed = [&](std::string_view parts) {
    return fmt::format("the {}' {} were summed, not averaged", parts, what);
  };
  const auto divided = [&](std::string_view parts) {
    return fmt::format("the {} were divided by the number of {} once too often", what, parts);
  };
  std::vector<Suspect> suspects = {{loss_scale.value_or(1), "the loss scale",
                                    fmt::format("the {} were left scaled", what),
                                    fmt::format("the {} were unscaled twice", what)}};
  if (job.parallel) {
    for (const Axis& axis : axes_of(job)) {
      const std::string ranks = axis.name + " ranks";
      suspects.push_back({1.0 * axis.size, fmt::format("the {} size", axis.name),
                          fmt::format("the {} were counted once for each of the {}", what, ranks),
                          divided(ranks)});
    }
  } else {
    suspects.push_back({1.0 * job.ranks,
                        job.strategy == Strategy::dp ? "the number of devices" : "the world size",
                        summed(workers), divided(workers)});
  }
  suspects.push_back({1.0 * job.accumulation, "the accumulation", summed("micro-batches"),
                      divided("micro-batches")});
  suspects.push_back({1.0 * job.data_ranks() * job.accumulation,
                      "the number of micro-batches in a step", summed("micro-batches"),
                      divided("micro-batches")});

  std::optional<std::string> causes;
  for (const Suspect& suspect : suspects) {
    const bool is_product = &suspect == &suspects.back();
    if (suspect.value == 1 || (is_product && causes)) continue;
    const bool too_large = within((factor / suspect.value) - 1, tolerance);
    if (!too_large && !within((factor * suspect.value) - 1, tolerance)) continue;
    causes =
        fmt::format("{}{} ({:g} is {})", causes ? *causes + ", or " : "",
                    too_large ? suspect.too_large : suspect.too_small, suspect.value, suspect.name);
  }
  return causes;
}

}  // namespace rankcheck
