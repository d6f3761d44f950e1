// A model of two weights with an oracle in plain arithmetic, and the traces of a sound trainer on
// it. A test takes those traces, breaks one thing, and sees what a check makes of it.
#pragma once

#include <gmock/gmock.h>

#include <ostream>

#include "harness/checks/reference/checks.h"

namespace rankcheck {

inline void PrintTo(const Finding& finding, std::ostream* out) { *out << to_text(finding); }

/// If the inputs have this buffer, a training pass sets it to its number of samples.
inline constexpr const char* kToyBuffer = "norm.running_count";

/// Fits a line: sample `id` scores `w[0] + w[1] sin(id)` and should score `cos(3 id)`. Under the
/// language architecture it counts as 1 to 3 targets. The parameter "unused" takes no part.
class ToyOracle final : public Oracle {
 public:
  explicit ToyOracle(Job job) : job_(std::move(job)) {}

  [[nodiscard]] int target_count(std::int64_t id) const;
  [[nodiscard]] Pass train(const NamedValues& weights, const std::vector<Share>& shares,
                           Arithmetic arithmetic) const override;
  [[nodiscard]] Pass evaluate(const NamedValues& weights, const Ids& ids,
                              Arithmetic arithmetic) const override;

 private:
  Job job_;
};

TensorData floats(const Values& values);
TensorData scalar(double value);

/// 2 ranks, 2 epochs of 2 steps, batches of 8 in stored order, plain SGD, on `gloo`.
Job toy_job();

Launch sound_launch(const Job& job, LaunchKind kind);

/// The launches that the job asks for, with every claim and checkpoint that is due.
Evidence sound_run(const Job& job = toy_job());

/// One check's result on the evidence's last launch.
CheckResult run_check(CheckResult (*check)(const Subject&), const Evidence& evidence);

/// The step of one rank of the main launch.
inline Step& step_of(Evidence& evidence, int rank, int step) {
  return evidence.launches[0].traces.at(rank).steps.at(step);
}

MATCHER(Holds, "applies, has evidence and finds nothing") {
  *result_listener << testing::PrintToString(arg.findings) << ", gap " << arg.gap.value_or("none");
  return arg.applies && !arg.gap && arg.findings.empty();
}

MATCHER_P3(Is, kind, rank, step, "") {
  return arg.kind == kind && arg.rank == std::optional<int>(rank) &&
         arg.step == std::optional<int>(step);
}

/// Exactly one finding. `rank` and `step` may be `std::nullopt`.
MATCHER_P3(Finds, kind, rank, step, "") {
  *result_listener << testing::PrintToString(arg.findings);
  return testing::Value(arg.findings, testing::ElementsAre(Is(kind, rank, step)));
}

}  // namespace rankcheck
