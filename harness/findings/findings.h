// From the checks' answers to one Judgement, for every command. A check holds, fails, or cannot
// tell and says why. results/verdict.h turns the Judgement into a verdict.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "harness/findings/finding.h"

namespace rankcheck {

/// The checks and kinds that --ignore names, as "data" or "data/same-order".
using Ignored = std::set<std::string>;

/// One check's answer. By default, that it holds.
struct CheckResult {
  std::vector<Finding> findings = {};
  bool applies = true;
  std::optional<std::string> gap = {};  ///< Why it cannot tell.

  static CheckResult not_applicable() { return {.applies = false}; }
  static CheckResult no_evidence(std::string why) { return {.gap = std::move(why)}; }

  /// Keeps the first finding of each kind, as later ones have the same cause. It gets the largest
  /// relative error of them all, here and in `Findings`.
  void note(std::optional<Finding> finding);
};

/// The answers of several checks, as they come in.
class Findings {
 public:
  /// The check has had evidence.
  void judge(Check check) { judged_.insert(check); }
  /// Keeps the first reason for each check.
  void cannot_tell(Check check, const std::string& why);
  /// Keeps the earliest finding of each kind, whatever the order in which the ranks are read.
  void note(Finding finding);

  /// Takes the findings of each kind that is new, which may be one for each rank.
  void add(Check check, CheckResult result);
  void merge(const Findings& other);

  [[nodiscard]] bool empty() const { return findings_.empty(); }
  [[nodiscard]] bool has_judged(Check check) const { return judged_.contains(check); }

  /// Throws std::logic_error on a kind that `kinds_of` does not list.
  [[nodiscard]] Judgement conclude(const Ignored& ignored = {}) const;

 private:
  std::vector<Finding> findings_;
  std::set<Check> judged_;
  std::vector<std::pair<Check, std::string>> gaps_;
};

bool has_kind(const std::vector<Finding>& findings, Check check, std::string_view kind);

/// Whether --ignore names the finding's check or its kind.
bool is_ignored(const Finding& finding, const Ignored& ignored);

}  // namespace rankcheck
