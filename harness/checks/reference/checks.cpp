#include "harness/checks/reference/checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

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
Finding situate(Finding finding, Check check, const Launch& launch) {
  const std::vector<std::string_view> kinds = kinds_of(check);
  if (std::ranges::find(kinds, finding.kind) == kinds.end()) {
    throw std::logic_error(fmt::format("{} has no kind \"{}\"", check, finding.kind));
  }
  finding.check = check;
  if (finding.step) *finding.step += launch.steps_before();
  if (launch.kind != LaunchKind::main) {
    finding.message +=
        fmt::format(" ({} launch)", launch_folder("", launch.kind, launch.number).string());
  }
  return finding;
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

class Judge {
 public:
  Judge(const Evidence& evidence, const Oracle& oracle) : evidence_(evidence), oracle_(oracle) {}

  Judgement run() {
    const Replay main_replay(evidence_.inputs, evidence_.main(), oracle_);
    const Subject main{evidence_, evidence_.main(), oracle_, main_replay};
    judge_launch(main);
    bool left_a_mess = false;
    for (const Launch& launch : std::span(evidence_.launches).subspan(1)) {
      // That nothing recovers from a torn checkpoint is no news.
      if (launch.kind == LaunchKind::recovered && left_a_mess) continue;
      const Replay replay(evidence_.inputs, launch, oracle_);
      left_a_mess = judge_launch({evidence_, launch, oracle_, replay}).contains(Check::checkpoint);
    }
    if (!judgement_.findings.empty()) judgement_.exhibits.steps = measure_steps(main);
    judgement_.took_step = std::ranges::any_of(
        evidence_.main().traces, [](const Trace& trace) { return !trace.steps.empty(); });
    judgement_.judged.assign(judged_.begin(), judged_.end());
    return judgement_;
  }

 private:
  /// Returns the checks that failed.
  std::set<Check> judge_launch(const Subject& subject) {
    const Launch& launch = subject.launch;
    std::set<Check> failed;
    // If the ranks did not finish, or did nothing, that explains why other checks lack evidence.
    bool gaps_are_explained = false;
    for (const auto& [check, run, judges_disrupted] : kChecks) {
      if (launch.kind == LaunchKind::disrupted && !judges_disrupted) continue;
      CheckResult result = run(subject);
      if (result.gap && !gaps_are_explained) {
        judgement_.gaps.push_back(fmt::format("{}: {}", check, *result.gap));
      }
      if (check == Check::completion) gaps_are_explained = result.gap || !result.findings.empty();
      if (result.applies && !result.gap) judged_.insert(check);
      for (Finding& finding : result.findings) {
        failed.insert(check);
        const auto first = first_launches_.try_emplace({check, finding.kind}, &launch).first;
        if (first->second != &launch) continue;
        judgement_.findings.push_back(situate(std::move(finding), check, launch));
      }
    }
    std::optional<Lineup>& lineup = judgement_.exhibits.collectives;
    if (!lineup && (failed.contains(Check::completion) || failed.contains(Check::collectives))) {
      lineup = line_up(launch.traces);
    }
    return failed;
  }

  const Evidence& evidence_;
  const Oracle& oracle_;
  Judgement judgement_;
  std::set<Check> judged_;
  std::map<std::pair<Check, std::string>, const Launch*> first_launches_;
};

}  // namespace

void CheckResult::note(std::optional<Finding> finding) {
  if (finding && std::ranges::count(findings, finding->kind, &Finding::kind) == 0) {
    findings.push_back(*std::move(finding));
  }
}

Judgement judge(const Evidence& evidence, const Oracle& oracle) {
  return Judge(evidence, oracle).run();
}

}  // namespace rankcheck
