#include "harness/results/overview.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <tuple>

#include "harness/results/text.h"
#include "harness/support/rank_set.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// The cases with equal keys, in the order in which the keys first appear.
template <class KeyOf>
std::vector<AlikeCases> group_by(const Results& results, KeyOf key_of) {
  using Key = std::invoke_result_t<KeyOf, const CaseResult&>;
  std::vector<AlikeCases> groups;
  std::map<Key, std::size_t> index;
  for (const CaseResult& result : results.cases) {
    const auto [entry, is_new] = index.emplace(key_of(result), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(&result);
  }
  return groups;
}

template <NamedEnum Enum>
std::string values_of(std::span<const CaseResult* const> cases, Enum CaseResult::* axis) {
  std::vector<std::string_view> names;
  for (const Enum value : all_values<Enum>()) {
    if (std::ranges::find(cases, value, axis) != cases.end()) names.push_back(name_of(value));
  }
  return fmt::to_string(fmt::join(names, ", "));
}

std::string describe_backend(const BackendFacts& backend) {
  std::vector<std::string> parts;
  const auto kind = backend.facts.find("device_kind");
  if (kind != backend.facts.end()) parts.push_back(kind->second + " devices");
  if (backend.gpus) parts.push_back(count_of(*backend.gpus, "GPU"));
  for (const auto& [name, value] : backend.facts) {
    if (name != "device_kind") parts.push_back(fmt::format("{} {}", name, value));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

/// "passed/run", over the cases where the fault must do this.
std::string tally(const AlikeCases& cases, FaultMust must) {
  int run = 0;
  int passed = 0;
  for (const CaseResult* result : cases) {
    if (result->fault_must != must || result->verdict == Verdict::skip) continue;
    ++run;
    if (result->verdict == Verdict::pass) ++passed;
  }
  return run == 0 ? "-" : fmt::format("{}/{}", passed, run);
}

TableRow fault_row(const AlikeCases& cases) {
  const auto any = [&](Verdict verdict) {
    return std::ranges::find(cases, verdict, &CaseResult::verdict) != cases.end();
  };
  std::string status = any(Verdict::pass) ? "ok" : "skipped";
  if (any(Verdict::error)) status = "ERROR";
  if (any(Verdict::fail)) status = "FAIL";
  std::set<std::string> caught_by;
  for (const CaseResult* result : cases) {
    caught_by.insert(result->caught_by.begin(), result->caught_by.end());
  }
  return {cases.front()->scenario,
          cases.front()->fault.value_or(""),
          status,
          tally(cases, FaultMust::show),
          tally(cases, FaultMust::hide),
          fmt::to_string(fmt::join(caught_by, ", "))};
}

/// A table under a heading, cut short if it is long. Empty if it has no rows.
std::string section(std::string_view heading, std::vector<TableRow> rows) {
  constexpr std::size_t kMostRows = 20;
  const std::size_t count = rows.size();
  if (count == 0) return "";
  rows.resize(std::min(count, kMostRows));
  return fmt::format("  {}:\n{}{}", heading, format_table(rows, "    "),
                     count > kMostRows
                         ? fmt::format("    and {} more, in results.json\n", count - kMostRows)
                         : "");
}

std::vector<TableRow> rows_of(const std::vector<CaseKind>& findings) {
  std::vector<TableRow> rows;
  rows.reserve(findings.size());
  for (const CaseKind& each : findings) {
    rows.push_back({each.id, check_and_kind(each.check, each.kind)});
  }
  return rows;
}

}  // namespace

std::string describe_machine(const Environment& environment) {
  std::vector<TableRow> present;
  std::map<std::string, std::vector<std::string_view>> absent;  // By reason.
  for (const std::string_view name : Names<Backend>::names) {
    const auto backend = environment.backends.find(std::string(name));
    if (backend == environment.backends.end()) continue;
    if (backend->second.absent) {
      absent[*backend->second.absent].push_back(name);
    } else {
      present.push_back({fmt::format("{}:", name), describe_backend(backend->second)});
    }
  }
  std::string text = fmt::format("rankcheck {} on {}: {}, {}\n{}", environment.rankcheck,
                                 environment.host, environment.system,
                                 count_of(environment.cores, "core"), format_table(present, "  "));
  for (const auto& [reason, names] : absent) {
    text += fmt::format("  absent: {} ({})\n", fmt::join(names, ", "), reason);
  }
  return text;
}

std::vector<AlikeCases> group_failures(const Results& results) {
  std::vector<AlikeCases> groups = group_by(results, [](const CaseResult& result) {
    std::set<std::string> kinds;
    for (const Finding& finding : result.new_findings()) {
      kinds.insert(check_and_kind(finding.check, finding.kind));
    }
    return std::tuple(result.scenario, result.fault, result.fault_must, result.verdict, kinds);
  });
  std::erase_if(groups, [](const AlikeCases& cases) { return !cases.front()->went_wrong(); });
  return groups;
}

std::string describe_alike(const AlikeCases& cases) {
  const auto others = std::span(cases).subspan(1);
  if (others.empty()) return "";
  std::set<std::string> variants;
  std::set<std::string> strategies;
  RankSet ranks;
  for (const CaseResult* result : others) {
    strategies.insert(result->strategy_name());
    if (result->variant) variants.insert(*result->variant);
    ranks.insert(result->ranks);
  }
  return fmt::format("{}: {}{}{}; {}; {} {}; {}", count_of(others.size(), "more case"),
                     fmt::join(variants, ", "), variants.empty() ? "" : "; ",
                     fmt::join(strategies, ", "), values_of(others, &CaseResult::backend),
                     describe_numbers(ranks), ranks == RankSet{1} ? "rank" : "ranks",
                     values_of(others, &CaseResult::precision));
}

std::string describe_evidence(const Results& results) {
  const std::size_t ran = results.cases.size() - results.count(Verdict::skip);
  if (ran == 0) return "";
  std::vector<std::string> with;
  std::vector<std::string_view> without;
  for (const Check check : all_values<Check>()) {
    if (check == Check::hardware) continue;
    const std::size_t count = std::ranges::count_if(results.cases, [&](const CaseResult& each) {
      return std::ranges::count(each.judged, check) > 0;
    });
    if (count == 0) {
      if (check != Check::streams) without.push_back(name_of(check));
    } else {
      const std::string share = count < ran ? fmt::format(" ({} of {} cases)", count, ran) : "";
      with.push_back(std::string(name_of(check)) + share);
    }
  }
  std::string text;
  if (!with.empty()) text += fmt::format("Checks with evidence: {}\n", fmt::join(with, ", "));
  if (!without.empty()) text += fmt::format("Checks with none: {}\n", fmt::join(without, ", "));
  return text;
}

std::string describe_baseline(const Results& results) {
  if (!results.baseline) return "";
  const Comparison& changes = results.baseline->changes;
  std::vector<TableRow> lost;
  lost.reserve(changes.no_longer_run.size());
  for (const LostCase& each : changes.no_longer_run) lost.push_back({each.id, each.reason});
  return fmt::format("Against the baseline: {} new, {} fixed, {} still failing, {} no longer run\n",
                     changes.added.size(), changes.fixed.size(), changes.still_failing.size(),
                     lost.size()) +
         section("new", rows_of(changes.added)) + section("fixed", rows_of(changes.fixed)) +
         section("still failing", rows_of(changes.still_failing)) + section("no longer run", lost);
}

std::string describe_unmatched(const Results& results) {
  std::vector<TableRow> rows;
  rows.reserve(results.unmatched_known.size());
  for (const UnmatchedEntry& entry : results.unmatched_known) {
    rows.push_back({entry.scenario, check_and_kind(entry.check, entry.kind), entry.place});
  }
  if (rows.empty()) return "";
  return "Known deviations that no case had; remove or narrow their entries:\n" +
         format_table(rows, "  ");
}

std::string describe_faults(const Results& results) {
  std::vector<TableRow> rows = {{"Scenario", "Fault", "Verdict", "Shows", "Hides", "Caught by"}};
  const auto fault_of = [](const CaseResult& result) {
    return std::tuple(result.scenario, result.fault);
  };
  for (const AlikeCases& cases : group_by(results, fault_of)) {
    if (cases.front()->fault_must) rows.push_back(fault_row(cases));
  }
  return rows.size() == 1 ? "" : format_table(rows);
}

}  // namespace rankcheck
