#include "harness/cli/cases.h"

#include <fmt/format.h>

#include <set>

#include "harness/job/limits.h"

namespace rankcheck {
namespace {

void check_variants(const std::vector<Scenario>& scenarios, const Matrix& axes) {
  std::set<std::string_view> known;
  for (const Scenario& scenario : scenarios) {
    if (!scenario.has_variants()) continue;
    known.insert(scenario.matrix.variants.begin(), scenario.matrix.variants.end());
  }
  for (const std::string& variant : axes.variants) {
    if (!known.contains(variant)) {
      throw UsageError("--variant: " + unknown_name("variant", variant, known));
    }
  }
}

}  // namespace

std::string Case::id() const {
  return fmt::format("{}{}.{}.{}.{}.{}{}", scenario->name,
                     point.variant.empty() ? "" : "." + point.variant, name_of(point.strategy),
                     name_of(point.backend), point.ranks, name_of(point.precision),
                     fault ? "." + *fault : "");
}

std::vector<Case> cross(const std::vector<Scenario>& scenarios, const Matrix& axes,
                        const TrainerChoice& trainer) {
  check_variants(scenarios, axes);
  std::vector<Case> cases;
  for (const Scenario& scenario : scenarios) {
    for (const Point& point : scenario.matrix.overridden_by(axes).points()) {
      // An option may bring a rank count at which the job is impossible: that throws here.
      static_cast<void>(scenario.job_at(point, 0));
      add_case(cases, {&scenario, point, trainer});
    }
  }
  if (cases.empty()) {
    throw UsageError("there is no case to run: the strategy 'single' exists only at --ranks 1");
  }
  return cases;
}

void add_case(std::vector<Case>& cases, Case added) {
  if (cases.size() == kMaxCases) {
    throw UsageError(fmt::format("a run has at most {} cases; narrow the matrix", kMaxCases));
  }
  cases.push_back(std::move(added));
}

void check_repeats(const std::vector<Case>& cases, int repeat) {
  if (cases.size() * repeat <= kMaxRuns) return;
  throw UsageError(fmt::format("--repeat: {} times {} cases is more than the limit of {} runs",
                               repeat, cases.size(), kMaxRuns));
}

}  // namespace rankcheck
