#include "harness/results/case_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "harness/support/rank_set.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

constexpr std::size_t kMostOfOneKind = 3;
constexpr std::size_t kMostLines = 24;
constexpr std::size_t kMostWatchedLines = 1000;  // Room for the deep stacks of 8 ranks.
constexpr std::size_t kMostLineBytes = 1000;
constexpr std::size_t kMostRemarkedKinds = 3;

struct MergedFinding {
  const Finding* finding;
  RankSet ranks;
};

std::vector<MergedFinding> merge_ranks(const std::vector<Finding>& findings) {
  const auto but_rank = [](const Finding& f) {
    return std::tie(f.check, f.kind, f.step, f.tensor, f.message, f.detail, f.likely, f.source);
  };
  std::vector<MergedFinding> merged;
  for (const Finding& finding : findings) {
    auto same = std::ranges::find_if(merged, [&](const MergedFinding& other) {
      return but_rank(*other.finding) == but_rank(finding);
    });
    if (same == merged.end()) same = merged.insert(same, {&finding, {}});
    if (finding.rank) same->ranks.insert(*finding.rank);
  }
  return merged;
}

std::string sentence(const MergedFinding& merged) {
  std::string place;
  if (merged.finding->step) place += fmt::format("step {}, ", *merged.finding->step);
  if (!merged.ranks.empty()) place += describe_ranks(merged.ranks) + ", ";
  return place + merged.finding->message;
}

void add_once(std::vector<std::string>& texts, const std::string& text) {
  if (!text.empty() && std::ranges::find(texts, text) == texts.end()) texts.push_back(text);
}

std::string first_line(std::string_view text) {
  return std::string(text.substr(0, std::min(text.find('\n'), kMostLineBytes)));
}

/// A trainer's error can be of any length. results.json has it whole.
std::string abridged(std::string_view text, std::size_t most_lines = kMostLines) {
  std::vector<std::string> lines = split_lines(text);
  if (const std::size_t count = lines.size(); count > most_lines) {
    lines.resize(most_lines - 1);
    lines.push_back(fmt::format("({} more lines in results.json)", count - lines.size()));
  }
  for (std::string& line : lines) {
    if (line.size() > kMostLineBytes) line = line.substr(0, kMostLineBytes) + "...";
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

/// The first finding of each accepted kind, and why it is accepted.
std::string describe_known(const CaseResult& result) {
  std::string text;
  std::map<std::string, std::string> untold = result.known;
  for (const MergedFinding& merged : merge_ranks(result.findings)) {
    const auto entry = untold.extract(check_and_kind(merged.finding->check, merged.finding->kind));
    if (!entry) continue;
    text += labelled("known", abridged(fmt::format("{}: {}\n{}", entry.key(),
                                                   first_line(sentence(merged)), entry.mapped())));
  }
  return text;
}

/// Such as "failed 2 of 5 runs". Empty without --repeat, and if all passed.
std::string describe_rate(const CaseResult& result) {
  const Repeats repeats = result.repeats.value_or(Repeats());
  std::vector<std::string> parts;
  if (repeats.failed > 0) parts.push_back(fmt::format("failed {}", repeats.failed));
  if (repeats.errors > 0) parts.push_back(fmt::format("in error in {}", repeats.errors));
  if (repeats.known > 0) parts.push_back(fmt::format("known in {}", repeats.known));
  if (parts.empty()) return "";
  return fmt::format("{} of {}", fmt::join(parts, ", "), count_of(repeats.runs, "run"));
}

std::string remark_on_verdict(const CaseResult& result) {
  const bool is_known = result.verdict == Verdict::known;
  if (result.reason && !is_known) return first_line(*result.reason);
  if (result.fault_must == FaultMust::hide) return "hidden, as it must be";
  if (result.fault_must) return fmt::format("caught by {}", fmt::join(result.caught_by, ", "));

  std::vector<std::string> kinds;
  for (const Finding& finding : is_known ? result.findings : result.new_findings()) {
    add_once(kinds, check_and_kind(finding.check, finding.kind));
  }
  if (kinds.size() > kMostRemarkedKinds) {
    kinds.resize(kMostRemarkedKinds);
    kinds.emplace_back("...");
  }
  return fmt::to_string(fmt::join(kinds, ", "));
}

}  // namespace

TableRow case_cells(const CaseResult& result) {
  const bool trains = !result.is_hardware_stage();
  return {result.scenario,
          result.variant.value_or(""),
          result.trainer,
          trains ? result.strategy_name() : "",
          fmt::format("{} x{}{}", name_of(result.backend), result.ranks,
                      result.shared_gpus ? " (shared GPUs)" : ""),
          std::string(trains ? name_of(result.precision) : ""),
          result.fault.value_or("")};
}

std::string case_remark(const CaseResult& result) {
  std::vector<std::string> parts;
  add_once(parts, remark_on_verdict(result));
  if (result.verdict != Verdict::skip && !result.untested.empty()) {
    parts.push_back(fmt::format("(without {})", fmt::join(result.untested, ", ")));
  }
  if (const std::string rate = describe_rate(result); !rate.empty())
    parts.push_back("(" + rate + ")");
  return fmt::to_string(fmt::join(parts, " "));
}

std::string case_headline(const CaseResult& result) {
  const std::vector<Finding> findings = result.new_findings();
  if (result.reason || findings.empty()) return first_line(result.reason.value_or(""));
  const MergedFinding first = merge_ranks(findings).front();
  return first_line(fmt::format("{}: {}", name_of(first.finding->check), sentence(first)));
}

std::string labelled(std::string_view label, std::string_view text) {
  std::string margin = fmt::format("{}:", label);
  std::string lines;
  for (const std::string& line : split_lines(text)) {
    lines += fmt::format("  {:<{}}{}\n", margin, kLabelledIndent - 2, line);
    margin.clear();
  }
  return lines;
}

std::string describe_findings(const CaseResult& result) {
  std::string text = labelled("repeats", describe_rate(result));
  if (result.verdict == Verdict::known) return text + describe_known(result);
  text += labelled("reason", abridged(result.reason.value_or("")));
  std::vector<std::string> causes;
  std::map<std::string, std::size_t> seen;
  std::size_t left_out = 0;
  const std::size_t most_lines = runs_script(result.scenario) ? kMostWatchedLines : kMostLines;
  const std::vector<Finding> findings = result.new_findings();
  for (const MergedFinding& merged : merge_ranks(findings)) {
    const Finding& finding = *merged.finding;
    if (++seen[check_and_kind(finding.check, finding.kind)] > kMostOfOneKind) {
      left_out += std::max<std::size_t>(1, merged.ranks.size());
      continue;
    }
    const std::string source = finding.source ? fmt::format("at {}\n", *finding.source) : "";
    text += labelled(name_of(finding.check),
                     abridged(sentence(merged) + "\n" + source + finding.detail, most_lines));
    add_once(causes, finding.likely);
  }
  if (left_out > 0) {
    text += labelled("more", count_of(left_out, "finding") + " of these kinds, in results.json");
  }
  for (const MergedFinding& merged : merge_ranks(result.consequences)) {
    text += labelled(
        "then", fmt::format("{}: {}", check_and_kind(merged.finding->check, merged.finding->kind),
                            first_line(sentence(merged))));
  }
  return text + labelled("likely", fmt::to_string(fmt::join(causes, "\n"))) +
         describe_known(result);
}

}  // namespace rankcheck
