#include "harness/checks/reference/checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "harness/checks/liveness/trainer_ranks.h"
#include "harness/checks/reference/conventions.h"

namespace rankcheck {
namespace {

struct Entry {
  Check check;
  CheckResult (*run)(const Subject&);
  bool judges_disrupted = false;
};

constexpr auto kChecks = std::to_array<Entry>({
    {Check::completion, check_completion, true},
    {Check::loss, check_loss},
    {Check::gradient, check_gradient},
    {Check::update, check_update},
    {Check::replicas, check_replicas},
    {Check::placement, check_placement},
    {Check::collectives, check_collectives, true},
    {Check::metrics, check_metrics},
    {Check::data, check_data},
    {Check::checkpoint, check_checkpoint, true},
    {Check::resume, check_resume},
});

/// Puts a check's finding in terms of the whole case.
void situate(Finding& finding, const Launch& launch) {
  if (finding.step) *finding.step += launch.steps_before();
  if (launch.kind != LaunchKind::main) {
    finding.message +=
        fmt::format(" ({} launch)", launch_folder("", launch.kind, launch.number).string());
  }
}

std::vector<StepFigures> measure_steps(const Subject& subject) {
  std::vector<StepFigures> steps;
  steps.reserve(subject.replay.steps().size());
  for (int step = 0; step < std::ssize(subject.replay.steps()); ++step) {
    steps.push_back({.step = step, .skipped = subject.launch.traces[0].steps[step].skipped});
  }
  measure_losses(subject, steps);
  measure_gradients(subject, steps);
  return steps;
}

/// Returns the checks that failed.
std::set<Check> judge_launch(const Subject& subject, Findings& findings) {
  const Launch& launch = subject.launch;
  std::set<Check> failed;
  // If the ranks did not finish, or did nothing, that explains why other checks lack evidence.
  bool gaps_are_explained = false;
  for (const auto& [check, run, judges_disrupted] : kChecks) {
    if (launch.kind == LaunchKind::disrupted && !judges_disrupted) continue;
    CheckResult result = run(subject);
    if (result.gap && gaps_are_explained) result = {.findings = result.findings, .applies = false};
    if (check == Check::completion) gaps_are_explained = result.gap || !result.findings.empty();
    if (!result.findings.empty()) failed.insert(check);
    for (Finding& finding : result.findings) situate(finding, launch);
    findings.add(check, std::move(result));
  }
  return failed;
}

}  // namespace

Judgement judge(const Evidence& evidence, const Oracle& oracle) {
  Findings findings;
  Exhibits exhibits;
  const Replay main_replay(evidence.inputs, evidence.main(), oracle);
  bool left_a_mess = false;
  for (const Launch& launch : evidence.launches) {
    // A torn checkpoint is a finding already, so the failed recovery is not a second one.
    if (launch.kind == LaunchKind::recovered && left_a_mess) continue;
    std::optional<Replay> own;
    const Replay& replay =
        launch.kind == LaunchKind::main
            ? main_replay
            : own.emplace(evidence.inputs, launch, oracle, &evidence.origin_of(launch));
    const std::set<Check> failed = judge_launch({evidence, launch, oracle, replay}, findings);
    left_a_mess = failed.contains(Check::checkpoint);
    if (!exhibits.collectives &&
        (failed.contains(Check::completion) || failed.contains(Check::collectives))) {
      exhibits.collectives = snapshot_of(launch.traces, launch.outcome.ends).lineup();
    }
  }
  if (!findings.empty()) {
    exhibits.steps = measure_steps({evidence, evidence.main(), oracle, main_replay});
  }
  Judgement judgement = findings.conclude();
  judgement.exhibits = std::move(exhibits);
  judgement.took_step = evidence.main().has_steps();
  judgement.lacks = find_lacks(evidence.main(), judgement.findings);
  return judgement;
}

}  // namespace rankcheck
