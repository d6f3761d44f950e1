#include "harness/checks/comparison/commit.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/comparison/rates.h"
#include "harness/checks/reference/tolerance.h"

namespace rankcheck::compare {
namespace {

constexpr const char* kCommits = "the commit's";

/// The call of the same module that has as many before it, as a change may add or drop others.
const ModuleCall* counterpart(const std::vector<ModuleCall>& calls, std::size_t index,
                              const std::vector<ModuleCall>& others) {
  const auto is_like = [&](const ModuleCall& each) {
    return each.name == calls[index].name && each.step == calls[index].step;
  };
  auto before = std::ranges::count_if(std::span(calls).first(index), is_like);
  const auto found = std::ranges::find_if(
      others, [&](const auto& each) { return is_like(each) && before-- == 0; });
  return found == others.end() ? nullptr : &*found;
}

bool agree(const Sketch& observed, const Sketch& expected, double tolerance) {
  return within(distance(observed, expected), tolerance * norm(expected));
}

std::optional<Finding> changed_inputs(const Recordings& observed, const Recordings& expected,
                                      double tolerance) {
  for (int rank = 0; rank < std::ssize(observed); ++rank) {
    const std::vector<ModuleCall>& batches = observed[rank].batches;
    for (std::size_t i = 0; i < batches.size(); ++i) {
      const ModuleCall* due = counterpart(batches, i, expected[rank].batches);
      if (due == nullptr || agree(batches[i].inputs, due->inputs, tolerance)) continue;
      return Finding{.check = Check::data,
                     .kind = "changed",
                     .rank = rank,
                     .step = due->step,
                     .message = "the model gets other inputs than at the commit",
                     .likely = "a change to the data, its order, its preparation or its seed"};
    }
  }
  return std::nullopt;
}

/// Calls are in the order of their returns, so the first is the innermost. If its inputs differ
/// too, the change is in a module around it, which returns later.
std::optional<Finding> changed_module(const Trio& runs, std::vector<ModuleCall> Recording::* list,
                                      double tolerance) {
  for (int rank = 0; rank < std::ssize(runs.observed()); ++rank) {
    const std::vector<ModuleCall>& calls = runs.observed()[rank].*list;
    for (std::size_t i = 0; i < calls.size(); ++i) {
      const ModuleCall* due = counterpart(calls, i, runs.expected()[rank].*list);
      if (due == nullptr || !agree(calls[i].inputs, due->inputs, tolerance) ||
          calls[i].outputs.size() != due->outputs.size() ||
          agree(calls[i].outputs, due->outputs, tolerance)) {
        continue;
      }
      const ModuleCall* control = counterpart(calls, i, runs.nudged()[rank].*list);
      if (control != nullptr && !agree(control->outputs, due->outputs, tolerance)) continue;
      const double error = distance(calls[i].outputs, due->outputs) / norm(due->outputs);
      return Finding{
          .check = Check::loss,
          .kind = "forward",
          .rank = rank,
          .step = due->step,
          .tensor = due->name,
          .message = fmt::format("{} is the first module whose inputs are the commit's, and whose "
                                 "outputs are not",
                                 due->name),
          .detail = fmt::format("relative error {:.2g}, rounding explains up to {:.2g}", error,
                                tolerance),
          .likely = "a change to that module's forward(), or to a function that it calls"};
    }
  }
  return std::nullopt;
}

void judge_gradients(const Trio& runs, std::span<const Difference> gradients, Answer& answer) {
  const Rounding& rounding = runs.rounding(Quantity::gradient);
  std::optional<Excess> excess = rounding.first_excess(gradients);
  if (!excess && rounding.is_coarse()) excess = rounding.common_factor(gradients);
  if (!excess) excess = clipped_factor(runs, gradients);
  if (!excess) return;
  answer.errors = map_errors(gradients, rounding);
  // A refactoring may pass a model other arguments, so these count only if the gradients differ.
  const double tolerance = rounding.usual_tolerance();
  std::optional<Finding> finding = changed_module(runs, &Recording::calls, tolerance);
  const std::optional<Finding> inputs = changed_inputs(runs.observed(), runs.expected(), tolerance);
  if (inputs && (!finding || inputs->step < finding->step)) finding = inputs;
  if (!finding) {
    finding = gradient_finding(*excess, kCommits, static_cast<int>(runs.observed().size()));
    if (finding->likely.empty()) {
      finding->likely =
          "no module's outputs differ: look at the loss, the backward pass, the "
          "reduction and the clipping";
    }
  }
  answer.add(*std::move(finding), excess->is_certain);
}

/// A module that has changed in training too, to no effect on the gradients, has been refactored.
void judge_evaluations(const Trio& runs, Answer& answer) {
  const double tolerance = runs.rounding(Quantity::gradient).usual_tolerance();
  if (changed_module(runs, &Recording::calls, tolerance)) return;
  if (std::optional<Finding> finding = changed_module(runs, &Recording::evaluations, tolerance)) {
    finding->message = "without gradients, " + finding->message;
    finding->likely = "a change to how it evaluates, such as a missing eval() or other weights";
    answer.add(*std::move(finding), /*is_certain=*/false);
  }
}

}  // namespace

void judge_against_commit(const Trio& runs, Answer& answer) {
  Findings& findings = answer.findings;
  const std::vector<Difference>& gradients = runs.differences(Quantity::gradient);
  const std::vector<std::string> lost = parameters_only_in(runs.expected(), runs.observed());
  const std::vector<std::string> added = parameters_only_in(runs.observed(), runs.expected());
  if (!added.empty() || gradients.empty()) {
    return findings.cannot_tell(
        Check::gradient,
        added.empty() ? "the run at the commit has no finite gradient to compare with"
                      : fmt::format("the commit does not train {}, so it has another model, or "
                                    "other names. Compare with a later commit",
                                    name_some(added)));
  }
  const Rounding& rounding = runs.rounding(Quantity::gradient);
  if (rounding.is_erratic()) {
    return findings.cannot_tell(Check::gradient,
                                "the script does not repeat itself at the commit. Seed what is "
                                "random in it, such as NumPy's generators");
  }
  note_conditions(runs, rounding, answer);
  for (const Check check : {Check::loss, Check::gradient, Check::update, Check::data}) {
    findings.judge(check);
  }
  if (!lost.empty()) {
    findings.note(
        {.check = Check::update,
         .kind = "never-updated",
         .step = 0,
         .tensor = lost.front(),
         .message = fmt::format("no optimizer has {}, which the commit trains", name_some(lost)),
         .likely = "the parameters that the optimizer is given have changed"});
    return;
  }
  if (std::optional<Finding> finding = rate_finding(gradients, kCommits)) {
    finding->likely = "a change to the learning rate, to its schedule or to when that steps";
    findings.note(*std::move(finding));
  }
  if (const auto excess =
          runs.rounding(Quantity::weights).first_excess(runs.differences(Quantity::weights))) {
    const bool at_start = excess->difference.step == 0;
    Finding finding =
        finding_for(*excess, Check::update, at_start ? "initial-weights" : "changed-between-steps",
                    " differs from the commit's before the step");
    finding.likely = at_start ? "a change to its initialisation, or to what is drawn before it"
                              : "a change to what edits the weights outside the optimizer";
    return findings.note(std::move(finding));
  }
  judge_gradients(runs, gradients, answer);
  if (const std::optional<Excess> excess = update_excess(runs)) {
    Finding finding = finding_for(*excess, Check::update, "wrong",
                                  "'s update differs from the commit's, for the same gradient");
    finding.likely = "a change to the optimizer or its settings, such as the weight decay";
    answer.add(std::move(finding), excess->is_certain);
  }
  const auto buffer =
      runs.rounding(Quantity::buffer).first_excess(runs.differences(Quantity::buffer));
  if (buffer && !answer.errors) {
    answer.add(finding_for(*buffer, Check::update, "buffers", " differs from the commit's"),
               buffer->is_certain);
  }
  if (!buffer && !answer.errors) judge_evaluations(runs, answer);
}

}  // namespace rankcheck::compare
