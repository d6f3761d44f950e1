#include <gmock/gmock.h>

#include <sstream>

#include "harness/results/case_text.h"
#include "harness/results/console.h"
#include "harness/results/junit.h"
#include "harness/results/overview.h"
#include "harness/results/results_file.h"

namespace rankcheck {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

CaseResult passed(int ranks) {
  CaseResult result;
  result.id = "demo." + std::to_string(ranks);
  result.scenario = "demo";
  result.trainer = "reference";
  result.ranks = ranks;
  result.verdict = Verdict::pass;
  result.seconds = 0.25;
  result.rerun = "rankcheck run demo --ranks " + std::to_string(ranks);
  return result;
}

CaseResult failed(int ranks, const std::string& message = "w is 4.00 times too large") {
  CaseResult result = passed(ranks);
  result.verdict = Verdict::fail;
  result.logs = result.id;
  for (int rank = 1; rank < ranks; ++rank) {
    result.findings.push_back({.check = Check::gradient,
                               .kind = "scaled",
                               .rank = rank,
                               .step = 0,
                               .message = message,
                               .detail = "relative error 3.0",
                               .likely = "a sum for a mean"});
  }
  return result;
}

Results results_of(std::vector<CaseResult> cases) {
  Results results;
  results.seconds = 1.5;
  results.environment = {"1.2.3", "box", "Linux", 2, {}};
  results.environment.backends["gloo"].facts = {{"device_kind", "cpu"}, {"torch", "2.14"}};
  results.environment.backends["nccl"].absent = "no GPU";
  results.environment.backends["gloo-cuda"].absent = "no GPU";
  results.cases = std::move(cases);
  return results;
}

std::string printed(const std::vector<CaseResult>& cases, const ConsoleStyle& style = {}) {
  const Results results = results_of(cases);
  std::ostringstream stream;
  Console console(stream, style);
  console.begin(results.environment, cases, 2);
  for (const CaseResult& result : cases) {
    console.started(result);
    console.redraw_progress();
    console.finished(result);
  }
  console.end(results, "out");
  return stream.str();
}

TEST(Console, PrintsTheMachineEachCaseAndOneOfEachFailure) {
  CaseResult skipped = passed(16);
  skipped.verdict = Verdict::skip;
  skipped.reason = "too few GPUs";
  EXPECT_EQ(
      printed({passed(1), failed(4), failed(5), failed(8), skipped}, {.program = "my bin/rc"}),
      R"(rankcheck 1.2.3 on box: Linux, 2 cores
  gloo:  cpu devices, torch 2.14
  absent: nccl, gloo-cuda (no GPU)
Running 5 cases, 2 at a time

PASS   0.25s  demo  reference  ddp  gloo x1   fp32
FAIL   0.25s  demo  reference  ddp  gloo x4   fp32  gradient/scaled
FAIL   0.25s  demo  reference  ddp  gloo x5   fp32  gradient/scaled
FAIL   0.25s  demo  reference  ddp  gloo x8   fp32  gradient/scaled
SKIP          demo  reference  ddp  gloo x16  fp32  too few GPUs

5 cases in 1.5s: 1 passed, 3 failed, 1 skipped

FAIL   0.25s  demo  reference  ddp  gloo x4  fp32
  gradient:    step 0, ranks 1 to 3, w is 4.00 times too large
               relative error 3.0
  likely:      a sum for a mean
  logs:        out/demo.4/
  rerun:       'my bin/rc' run demo --ranks 4
  alike:       2 more cases: ddp; gloo; 5, 8 ranks; fp32

Results: out/results.json
)");
}

TEST(Console, EndsAReproductionWithATableOfFaults) {
  std::vector<CaseResult> cases = {passed(1), failed(2), passed(3), failed(2)};
  for (CaseResult& result : cases) {
    result.fault = "sum";
    result.fault_must = FaultMust::show;
    result.verdict = Verdict::pass;
  }
  cases[0].fault_must = FaultMust::hide;
  cases[1].caught_by = cases[3].caught_by = {"gradient/scaled"};
  cases[2].verdict = Verdict::fail;
  cases[2].reason = "the fault escaped";
  cases[3].fault = "other";
  const std::string text = printed(cases);
  EXPECT_THAT(text, HasSubstr("sum    caught by gradient/scaled\n"));
  EXPECT_THAT(text, EndsWith("Scenario  Fault  Verdict  Shows  Hides  Caught by\n"
                             "demo      sum    FAIL     1/2    1/1    gradient/scaled\n"
                             "demo      other  ok       1/1    -      gradient/scaled\n"));
}

TEST(Console, SaysWhichCasesShareGpus) {
  CaseResult result = passed(4);
  result.shared_gpus = true;
  EXPECT_THAT(printed({result}), HasSubstr("x4 (shared GPUs)"));
}

TEST(Console, DrawsProgressWithinTheTerminalAndErasesIt) {
  const std::string text = printed({passed(1)}, {.terminal_width = [] { return 26; }});
  EXPECT_THAT(text, HasSubstr("\r\x1b[K[                    ] 0/\r\x1b[KPASS"));
  EXPECT_THAT(text, HasSubstr("[====================] 1/\r\x1b[K\n1 case in"));
  EXPECT_THAT(printed({passed(1)}, {.colour = true}), HasSubstr("\x1b[1;32mPASS \x1b[0m"));
}

TEST(Console, DisarmsATrainersText) {
  const std::string text = printed({failed(2, "a\x1b[2Jb\rc\xff")});
  EXPECT_THAT(text, HasSubstr("a\\x1b[2Jb\\x0dc\uFFFD"));
  EXPECT_THAT(text, Not(HasSubstr("\x1b")));
}

TEST(CaseText, CutsAFloodShort) {
  CaseResult result = failed(64, std::string(100'000, 'x'));
  for (Finding& finding : result.findings) finding.step = finding.rank;
  const std::string text = describe_findings(result);
  EXPECT_LT(text.size(), 4000);
  EXPECT_THAT(text, HasSubstr("60 findings of these kinds, in results.json"));
}

TEST(CaseText, GivesAWatchedScriptsLineAndEveryRanksStack) {
  CaseResult result = failed(2);
  result.scenario = kWatchScenario;
  result.findings[0].source = "train.py:31";
  for (int frame = 0; frame < 8 * 60; ++frame) result.findings[0].detail += "\nframe";
  result.findings[0].detail += "\nthe last frame";
  for (const std::string& text : {printed({result}), junit_xml(results_of({result}))}) {
    EXPECT_THAT(text, HasSubstr("too large\n               at train.py:31\n"));
    EXPECT_THAT(text, HasSubstr("the last frame"));
  }
}

TEST(Console, SaysWhichChecksHadEvidenceUnderWatch) {
  Results results = results_of({passed(1), passed(2)});
  results.cases[0].judged = {Check::completion};
  results.cases[1].judged = {Check::completion, Check::replicas};
  EXPECT_THAT(describe_evidence(results),
              StartsWith("Checks with evidence: completion, replicas (1 of 2 cases)\n"
                         "Checks with none: loss, gradient, update, placement,"));
}

TEST(Text, PrintableKeepsTextAndSpellsOutTheRest) {
  EXPECT_EQ(printable("é\t€\n\u00a0"), "é\t€\n\u00a0");
  EXPECT_EQ(printable(std::string("\0\x7f\u009b\uFFFF\xe2\x82", 9)), "\\x00\\x7f\\x9b\uFFFD\uFFFD");
}

TEST(Text, QuotesWhatAShellWouldChange) {
  EXPECT_EQ(shell_command({"run", "a/b.toml", "", "it's $x", "~"}),
            R"(run a/b.toml '' 'it'\''s $x' '~')");
}

TEST(Text, RefillsParagraphsButNotListsOrCode) {
  EXPECT_THAT(fill_paragraphs("a b\nc d e\n\n- f\n- g\n  x  =  1", 7),
              testing::ElementsAre("a b c d", "e", "", "- f", "- g", "  x  =  1"));
}

TEST(Junit, CountsVerdictsAndEscapesText) {
  CaseResult skipped = passed(3);
  skipped.verdict = Verdict::skip;
  const std::string xml = junit_xml(results_of({passed(1), failed(2, "<a & \"b\">\x01"), skipped}));
  EXPECT_THAT(xml, StartsWith(std::string(kJunitStart) +
                              R"( tests="3" failures="1" errors="0" time="1.500">)"));
  EXPECT_THAT(xml,
              HasSubstr(R"(<testsuite name="demo" tests="3" failures="1" errors="0" skipped="1")"));
  EXPECT_THAT(xml, HasSubstr(R"(<failure message="gradient: step 0, rank 1, &lt;a &amp; )"
                             R"(&quot;b&quot;&gt;\x01" type="gradient/scaled">)"));
}

TEST(Junit, AShortfallIsAnError) {
  Results results = results_of({passed(1)});
  results.shortfalls = {"interrupted"};
  EXPECT_THAT(junit_xml(results), HasSubstr(R"(tests="2" failures="0" errors="1")"));
  EXPECT_THAT(junit_xml(results), HasSubstr(R"(<error message="interrupted")"));
}

TEST(ResultsJson, IsValidWhateverAMessageHolds) {
  const std::string text = results_json(results_of({failed(2, "\xff\x01")}));
  EXPECT_TRUE(text.starts_with(kResultsJsonStart));
  EXPECT_EQ(Json::parse(text)["cases"][0]["findings"][0]["message"], "\uFFFD\x01");
}

}  // namespace
}  // namespace rankcheck
