#include "harness/findings/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <ranges>
#include <stdexcept>

#include "harness/support/has.h"

namespace rankcheck {
namespace {

auto find_kind(std::vector<Finding>& findings, const Finding& finding) {
  return std::ranges::find_if(findings, [&](const Finding& other) {
    return other.check == finding.check && other.kind == finding.kind;
  });
}

void measure(Finding& finding) {
  if (finding.relative_error || !finding.expected || !finding.observed) return;
  finding.relative_error =
      relative_error(*finding.observed - *finding.expected, *finding.observed, *finding.expected);
}

/// `kept` is to stand for `dropped` too. If either has no size, then both together have none.
void absorb(Finding& kept, const Finding& dropped) {
  kept.relative_error = kept.relative_error && dropped.relative_error
                            ? std::max(kept.relative_error, dropped.relative_error)
                            : std::nullopt;
}

}  // namespace

void CheckResult::note(std::optional<Finding> finding) {
  if (!finding) return;
  measure(*finding);
  if (const auto same = find_kind(findings, *finding); same != findings.end()) {
    absorb(*same, *finding);
  } else {
    findings.push_back(*std::move(finding));
  }
}

void Findings::cannot_tell(Check check, const std::string& why) {
  if (!has(std::views::keys(gaps_), check)) gaps_.emplace_back(check, why);
}

void Findings::note(Finding finding) {
  const auto order = [](const Finding& each) {
    return std::pair(each.step.value_or(std::numeric_limits<int>::max()), each.rank);
  };
  judge(finding.check);
  measure(finding);
  const auto same = find_kind(findings_, finding);
  if (same == findings_.end()) return findings_.push_back(std::move(finding));
  if (order(finding) < order(*same)) std::swap(finding, *same);
  absorb(*same, finding);
}

void Findings::add(Check check, CheckResult result) {
  if (result.gap) gaps_.emplace_back(check, fmt::format("{}: {}", check, *result.gap));
  if (result.applies && !result.gap) judge(check);
  std::vector<Finding> new_kinds;
  for (Finding& finding : result.findings) {
    finding.check = check;
    measure(finding);
    if (const auto same = find_kind(findings_, finding); same != findings_.end()) {
      absorb(*same, finding);
    } else {
      new_kinds.push_back(std::move(finding));
    }
  }
  std::ranges::move(new_kinds, std::back_inserter(findings_));
}

void Findings::merge(const Findings& other) {
  for (const Finding& finding : other.findings_) note(finding);
  judged_.insert(other.judged_.begin(), other.judged_.end());
  for (const auto& [check, why] : other.gaps_) cannot_tell(check, why);
}

Judgement Findings::conclude(const Ignored& ignored) const {
  const auto counts = [&](Check check) { return !ignored.contains(std::string(name_of(check))); };
  Judgement judgement;
  for (const Finding& finding : findings_) {
    if (!has(kinds_of(finding.check), finding.kind)) {
      throw std::logic_error(fmt::format("{} has no kind \"{}\"", finding.check, finding.kind));
    }
    if (!is_ignored(finding, ignored)) judgement.findings.push_back(finding);
  }
  std::ranges::copy_if(judged_, std::back_inserter(judgement.judged), counts);
  for (const auto& [check, why] : gaps_) {
    if (counts(check)) judgement.gaps.push_back(why);
  }
  return judgement;
}

bool has_kind(const std::vector<Finding>& findings, Check check, std::string_view kind) {
  return std::ranges::any_of(
      findings, [&](const Finding& each) { return each.check == check && each.kind == kind; });
}

bool is_ignored(const Finding& finding, const Ignored& ignored) {
  return ignored.contains(std::string(name_of(finding.check))) ||
         ignored.contains(check_and_kind(finding.check, finding.kind));
}

}  // namespace rankcheck
