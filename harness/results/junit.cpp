#include "harness/results/junit.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "harness/results/case_text.h"
#include "harness/results/text.h"

namespace rankcheck {
namespace {

/// Fit for an attribute as well as for content.
std::string escaped(std::string_view text) {
  std::string xml;
  for (const char c : printable(text)) {
    switch (c) {
      case '&':
        xml += "&amp;";
        break;
      case '<':
        xml += "&lt;";
        break;
      case '>':
        xml += "&gt;";
        break;
      case '"':
        xml += "&quot;";
        break;
      default:
        xml += c;
    }
  }
  return xml;
}

/// GitLab shows an element's text and none of its attributes, so the text has it all.
std::string outcome_element(const CaseResult& result) {
  const std::string message = escaped(case_headline(result));
  const std::string findings = escaped(describe_findings(result));
  if (result.went_wrong()) {
    const std::vector<Finding> causes = result.new_findings();
    const std::string type = causes.empty()
                                 ? std::string(name_of(result.verdict))
                                 : check_and_kind(causes.front().check, causes.front().kind);
    return fmt::format(
        R"(<{0} message="{1}" type="{2}">{3}{4}</{0}>)",
        result.verdict == Verdict::fail ? "failure" : "error", message, escaped(type), findings,
        escaped(labelled("logs", result.logs.value_or("")) + labelled("rerun", result.rerun)));
  }
  if (result.verdict == Verdict::pass) {
    return findings.empty() ? "" : fmt::format("<system-out>{}</system-out>", findings);
  }
  if (result.verdict == Verdict::known) {
    return fmt::format(R"(<skipped message="known: {}">{}</skipped>)", message, findings);
  }
  return fmt::format(R"(<skipped message="{0}">{0}</skipped>)", message);
}

std::size_t count(std::span<const CaseResult> cases, Verdict verdict) {
  return std::ranges::count(cases, verdict, &CaseResult::verdict);
}

/// Without `skipped`, which Jenkins's schema allows on a suite but not on the root.
std::string totals(std::span<const CaseResult> cases) {
  return fmt::format(R"(tests="{}" failures="{}" errors="{}")", cases.size(),
                     count(cases, Verdict::fail), count(cases, Verdict::error));
}

std::string suite_element(std::span<const CaseResult> cases) {
  const std::string name = escaped(cases.front().scenario);
  std::string tests;
  double seconds = 0;
  for (const CaseResult& result : cases) {
    tests +=
        fmt::format("    <testcase classname=\"{}\" name=\"{}\" time=\"{:.3f}\">{}</testcase>\n",
                    name, escaped(result.id), result.seconds, outcome_element(result));
    seconds += result.seconds;
  }
  return fmt::format(
      "  <testsuite name=\"{}\" {} skipped=\"{}\" time=\"{:.3f}\">\n{}  </testsuite>\n", name,
      totals(cases), count(cases, Verdict::skip) + count(cases, Verdict::known), seconds, tests);
}

}  // namespace

std::string junit_xml(const Results& results) {
  std::vector<CaseResult> tests = results.cases;
  for (std::size_t i = 0; i < results.shortfalls.size(); ++i) {
    CaseResult& test = tests.emplace_back();
    test.scenario = "rankcheck";
    test.id = fmt::format("shortfall-{}", i + 1);
    // CI systems merge the shards' files, and keep one test of each name.
    if (results.shard) test.id += fmt::format("-of-shard-{}", results.shard->index);
    test.verdict = Verdict::error;
    test.reason = results.shortfalls[i];
  }

  std::string xml =
      fmt::format("{} {} time=\"{:.3f}\">\n", kJunitStart, totals(tests), results.seconds);
  for (auto first = tests.begin(); first != tests.end();) {
    const auto last = std::find_if(first, tests.end(), [&](const CaseResult& test) {
      return test.scenario != first->scenario;
    });
    xml += suite_element({first, last});
    first = last;
  }
  return xml + "</testsuites>\n";
}

}  // namespace rankcheck
