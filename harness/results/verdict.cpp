#include "harness/results/verdict.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace rankcheck {
namespace {

bool is_of_kind(const Finding& finding, const Expectation& expected) {
  return finding.check == expected.check && finding.kind == expected.kind;
}

bool mentions(const Finding& finding, const std::string& text) {
  return finding.message.find(text) != std::string::npos ||
         finding.detail.find(text) != std::string::npos;
}

/// How the findings fall short of `expected`, if they do.
std::optional<std::string> find_miss(const CaseResult& result, const Expectation& expected) {
  const std::string name = check_and_kind(expected.check, expected.kind);
  bool found = false;
  RankSet ranks;
  for (const Finding& finding : result.findings) {
    if (!is_of_kind(finding, expected)) continue;
    found = true;
    if (finding.rank) ranks.insert(*finding.rank);
    if (expected.error && !mentions(finding, *expected.error)) {
      return fmt::format("the crash is not the expected one: its error lacks \"{}\"",
                         *expected.error);
    }
  }
  if (!found) return fmt::format("the fault escaped: there is no {} finding", name);

  if (expected.on_ranks) {
    const int processes = result.strategy == Strategy::ddp ? result.ranks : 1;
    const RankSet due(expected.on_ranks->begin(), expected.on_ranks->lower_bound(processes));
    if (ranks != due) {
      return fmt::format("{} showed on {}, and must show on {}", name, describe_ranks(ranks),
                         describe_ranks(due));
    }
  }
  return std::nullopt;
}

/// A run that broke off for a reason of its own proves nothing about the fault. A hang is not
/// among these: it is what becomes of the peers of a rank that went wrong. Nor is any ending after
/// collectives that do not match, whose effect NCCL leaves undefined.
std::set<std::string> stray_endings(const CaseResult& result,
                                    const std::vector<Expectation>& expected) {
  std::set<std::string> strays;
  if (std::ranges::count(expected, Check::collectives, &Expectation::check) > 0) return strays;
  for (const Finding& finding : result.findings) {
    const auto is_due = [&](const Expectation& due) { return is_of_kind(finding, due); };
    if (finding.check == Check::completion && finding.kind != "hang" &&
        std::ranges::none_of(expected, is_due)) {
      strays.insert(check_and_kind(finding.check, finding.kind));
    }
  }
  return strays;
}

int severity(Verdict verdict) {
  constexpr std::array kRising = {Verdict::skip, Verdict::pass, Verdict::known, Verdict::error,
                                  Verdict::fail};
  return static_cast<int>(std::ranges::find(kRising, verdict) - kRising.begin());
}

/// Takes each kind that `into` lacks, or has only as known where `other` does not.
void take_other_kinds(CaseResult& into, const CaseResult& other) {
  const auto name = [](const Finding& each) { return check_and_kind(each.check, each.kind); };
  std::map<std::string, std::vector<Finding>> by_kind;
  for (const Finding& finding : other.findings) by_kind[name(finding)].push_back(finding);
  for (const auto& group : by_kind) {
    const std::string& kind = group.first;
    const auto is_same = [&](const Finding& each) { return name(each) == kind; };
    const bool is_graver = into.known.contains(kind) && !other.known.contains(kind);
    if (std::ranges::any_of(into.findings, is_same) && !is_graver) continue;
    std::erase_if(into.findings, is_same);
    into.findings.insert(into.findings.end(), group.second.begin(), group.second.end());
    into.known.erase(kind);
    if (other.known.contains(kind)) into.known[kind] = other.known.at(kind);
  }
}

}  // namespace

bool merge_repeat(CaseResult& merged, CaseResult run) {
  Repeats repeats = merged.repeats.value_or(Repeats());
  ++repeats.runs;
  if (run.verdict == Verdict::fail) ++repeats.failed;
  if (run.verdict == Verdict::known) ++repeats.known;
  if (run.verdict == Verdict::error) ++repeats.errors;
  const double seconds = merged.seconds + run.seconds;

  const bool is_worst = repeats.runs == 1 || severity(run.verdict) > severity(merged.verdict);
  if (is_worst) std::swap(merged, run);
  // The findings of a run that caught its fault would contradict one that let it escape.
  if (merged.fault_must != FaultMust::show) take_other_kinds(merged, run);
  merged.took_step |= run.took_step;
  merged.repeats = repeats;
  merged.seconds = seconds;
  return is_worst;
}

void decide_verdict(CaseResult& result, const Judgement& judgement) {
  result.findings = judgement.findings;
  result.consequences = judgement.consequences;
  result.took_step = judgement.took_step;
  result.judged = judgement.judged;
  result.gaps = judgement.gaps;
  result.exhibits = judgement.exhibits;
  if (!result.findings.empty()) {
    result.verdict = Verdict::fail;
  } else if (!result.gaps.empty()) {
    result.verdict = Verdict::error;
    result.reason = fmt::to_string(fmt::join(result.gaps, "\n"));
  } else if (result.judged.empty()) {
    result.verdict = Verdict::error;
    result.reason = "no check had any evidence";
  } else {
    result.verdict = Verdict::pass;
    result.exhibits.reset();
  }
}

std::optional<std::string> find_lack_of_steps(const std::vector<CaseResult>& cases) {
  const auto has = [&](Verdict verdict) {
    return std::ranges::count(cases, verdict, &CaseResult::verdict) > 0;
  };
  if (!has(Verdict::known) || has(Verdict::pass)) return std::nullopt;
  if (std::ranges::any_of(cases, &CaseResult::took_step)) return std::nullopt;
  return "no case came to an optimizer step, so nothing was tested, whatever is accepted";
}

void decide_fault_verdict(CaseResult& result, const Judgement& judgement,
                          const std::vector<Expectation>& expected) {
  decide_verdict(result, judgement);
  if (result.verdict == Verdict::error) return;  // With no evidence, nothing has escaped.
  if (expected.empty()) {
    if (result.verdict == Verdict::fail) result.reason = "the fault showed where it must hide";
    return;
  }

  std::vector<std::string> misses;
  for (const Expectation& due : expected) {
    const std::string name = check_and_kind(due.check, due.kind);
    if (std::optional<std::string> miss = find_miss(result, due)) {
      misses.push_back(std::move(*miss));
    } else if (std::ranges::find(result.caught_by, name) == result.caught_by.end()) {
      result.caught_by.push_back(name);
    }
  }
  for (const std::string& stray : stray_endings(result, expected)) {
    misses.push_back(fmt::format("the run ended in a {} that the scenario does not expect", stray));
  }
  result.verdict = misses.empty() ? Verdict::pass : Verdict::fail;
  if (!misses.empty()) result.reason = fmt::to_string(fmt::join(misses, "\n"));
}

}  // namespace rankcheck
