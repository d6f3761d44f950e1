#include "harness/results/known.h"

#include <gmock/gmock.h>

#include "harness/findings/findings.h"
#include "harness/results/case_text.h"
#include "harness/results/junit.h"
#include "harness/results/known_draft.h"
#include "harness/results/known_file.h"
#include "harness/results/verdict.h"
#include "tests/core/catalog/scenario_text.h"

namespace rankcheck {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Pair;

const Finding kHalved{.check = Check::gradient, .kind = "scaled", .message = "half the size"};
const Finding kMissed{.check = Check::data, .kind = "missed", .message = "leaves out 3"};

/// Six lines, of which the last is the reason.
const std::string kFile = R"(format = 1
[[known]]
scenario = "sample"
check = "gradient"
kind = "scaled"
reason = "By design."
)";

std::vector<KnownDeviation> known_from(const std::string& text) {
  const TemporaryFolder folder;
  replace_file(folder.path() / "known.toml", text);
  return read_known(folder.path() / "known.toml", {scenario_from("[variants.a]\n[variants.b]")});
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// A case of variant a, on gloo at 2 ranks, under the known file `text`.
CaseResult judged(const std::string& text, const std::vector<Finding>& findings,
                  const std::vector<std::string>& gaps = {}) {
  CaseResult result;
  result.scenario = "sample";
  result.variant = "a";
  result.ranks = 2;
  decide_verdict(result, {findings, {Check::gradient}, gaps});
  accept_known(result, known_from(text));
  return result;
}

std::string junit_of(const CaseResult& result) {
  Results results;
  results.cases = {result};
  return junit_xml(results);
}

TEST(Known, ACaseWithListedFindingsAloneIsKnownAndKeepsThem) {
  const CaseResult result = judged(kFile, {kHalved});
  EXPECT_EQ(result.verdict, Verdict::known);
  EXPECT_EQ(result.findings.size(), 1);
  EXPECT_EQ(result.reason, "gradient/scaled: By design.");
  EXPECT_THAT(result.known, ElementsAre(Pair("gradient/scaled", "By design.")));
  EXPECT_EQ(case_remark(result), "gradient/scaled");
  EXPECT_THAT(junit_of(result),
              AllOf(HasSubstr(R"(<skipped message="known: gradient/scaled: By design.">)"),
                    HasSubstr("half the size"), HasSubstr(R"(failures="0")")));
  EXPECT_EQ(judged(kFile, {}).verdict, Verdict::pass);
}

TEST(Known, AnyOtherFindingFailsTheCaseAndIsToldFirst) {
  const CaseResult result = judged(kFile, {kHalved, kMissed});
  EXPECT_EQ(result.verdict, Verdict::fail);
  EXPECT_EQ(case_remark(result), "data/missed");
  EXPECT_EQ(describe_findings(result),
            "  data:        leaves out 3\n"
            "  known:       gradient/scaled: half the size\n"
            "               By design.\n");
  EXPECT_THAT(junit_of(result), HasSubstr(R"(message="data: leaves out 3" type="data/missed")"));
}

TEST(Known, AnEntryNeedsTheSameScenarioCheckAndKind) {
  EXPECT_EQ(judged(replaced(kFile, "sample", "other"), {kHalved}).verdict, Verdict::fail);
  EXPECT_EQ(judged(replaced(kFile, "gradient", "loss"), {kHalved}).verdict, Verdict::fail);
  EXPECT_EQ(judged(replaced(kFile, "scaled", "wrong"), {kHalved}).verdict, Verdict::fail);
}

TEST(Known, AnErrorNarrowsAnEntryToFindingsThatAllHaveItsWords) {
  const std::string file = kFile + "error = \"half\"\n";
  Finding other = kHalved;
  other.message = "twice the size";
  EXPECT_EQ(judged(file, {kHalved}).verdict, Verdict::known);
  EXPECT_EQ(judged(file, {kHalved, other}).verdict, Verdict::fail);
}

Finding off_by(std::optional<double> relative_error) {
  Finding finding = kHalved;
  finding.relative_error = relative_error;
  return finding;
}

TEST(Known, OneEntryMayCoverSeveralScenariosOrAll) {
  const auto verdict = [](const char* scenarios) {
    return judged(replaced(kFile, R"("sample")", scenarios), {kHalved}).verdict;
  };
  EXPECT_EQ(verdict(R"(["other", "sample"])"), Verdict::known);
  EXPECT_EQ(verdict(R"("*")"), Verdict::known);
  EXPECT_EQ(verdict(R"(["other", "third"])"), Verdict::fail);
}

TEST(Known, ABoundRefusesALargerErrorAndOneOfNoSize) {
  const std::string file = kFile + "max_relative_error = 1.5\n";
  EXPECT_EQ(judged(file, {off_by(1)}).verdict, Verdict::known);
  EXPECT_EQ(judged(file, {off_by(std::nullopt)}).verdict, Verdict::fail);
  CaseResult large = judged(file, {off_by(3)});
  EXPECT_EQ(large.verdict, Verdict::fail);
  EXPECT_EQ(large.findings[0].detail,
            "known.toml:2 accepts a relative error of up to 1.5, and this reaches 3");

  accept_baseline(large, large, known_from(file));
  EXPECT_EQ(large.verdict, Verdict::fail);
}

TEST(Known, TheSizeOfAFindingIsTheLargestOfItsKind) {
  CheckResult result;
  for (const double observed : {1.1, 0.25, 2.0}) {
    result.note(Finding{.kind = "scaled", .expected = 1, .observed = observed});
  }
  EXPECT_EQ(result.findings.at(0).observed, 1.1);
  EXPECT_EQ(result.findings.at(0).relative_error, 3);
}

TEST(KnownFile, ADraftHasAnEntryForEachCauseWithItsBoundOrItsError) {
  const Finding crash{.kind = "crash",
                      .message = "threw: OSError: no room for the file /tmp/x1 on rank 3"};
  CaseResult first = judged("format = 1", {off_by(1), crash});
  CaseResult second = judged("format = 1", {off_by(2)});
  second.scenario = "other";
  const std::string draft = replaced(draft_known({first, second}), "TODO", "Done");
  EXPECT_THAT(known_from(draft),
              ElementsAre(AllOf(Field(&KnownDeviation::scenarios, ElementsAre("other", "sample")),
                                Field(&KnownDeviation::max_relative_error, 3)),
                          Field(&KnownDeviation::error, "OSError: no room for the file")));
  EXPECT_EQ(judged(draft, {off_by(2), crash}).verdict, Verdict::known);
  EXPECT_EQ(judged(draft, {{.kind = "crash", .message = "threw: KeyError"}}).verdict,
            Verdict::fail);
}

TEST(KnownFile, ADraftDoesNotAcceptEveryCrashIfOneHasOnlyPathsAndNumbers) {
  const Finding crash{.kind = "crash", .message = "threw: /data/7"};
  const std::string draft = replaced(draft_known({judged("format = 1", {crash})}), "TODO", "Done");
  EXPECT_EQ(judged(draft, {crash}).verdict, Verdict::known);
  EXPECT_EQ(judged(draft, {{.kind = "crash", .message = "threw: KeyError"}}).verdict,
            Verdict::fail);
}

TEST(Known, AGapIsStillAnError) {
  const CaseResult result = judged(kFile, {kHalved}, {"no step was seen"});
  EXPECT_EQ(result.verdict, Verdict::error);
  EXPECT_EQ(result.reason, "no step was seen");
  EXPECT_THAT(junit_of(result), HasSubstr(R"(<error message="no step was seen" type="error">)"));
}

TEST(Known, WhereNarrowsOnEachAxis) {
  const auto verdict = [](const std::string& axes) {
    return judged(kFile + "where = { " + axes + " }", {kHalved}).verdict;
  };
  EXPECT_EQ(verdict(R"(variant = ["a"], strategy = ["ddp"], backend = ["gloo"], ranks = "2..", )"
                    R"(precision = ["fp32"])"),
            Verdict::known);
  for (const char* other : {R"(variant = ["b"])", R"(strategy = ["dp"])", R"(backend = ["nccl"])",
                            "ranks = [1, 3]", R"(precision = ["bf16"])"}) {
    EXPECT_EQ(verdict(other), Verdict::fail) << other;
  }
}

TEST(Known, AnEntryIsUnmatchedOnlyIfItHadItsChance) {
  const auto unmatched = [](const std::string& text, const std::vector<CaseResult>& cases) {
    return find_unmatched(cases, known_from(text));
  };
  const CaseResult clean = judged(kFile, {});
  CaseResult skipped = clean;
  skipped.verdict = Verdict::skip;

  EXPECT_THAT(unmatched(kFile, {clean}),
              ElementsAre(Field(&UnmatchedEntry::place, testing::EndsWith("known.toml:2"))));
  EXPECT_THAT(unmatched(kFile, {clean, judged(kFile, {kHalved, kMissed})}), IsEmpty());
  EXPECT_THAT(unmatched(kFile, {skipped}), IsEmpty());
  EXPECT_THAT(unmatched(kFile + "where.ranks = [4]", {clean}), IsEmpty());
  EXPECT_THAT(unmatched(replaced(kFile, "sample", "other"), {clean}), IsEmpty());
}

TEST(KnownFile, ReadsTheSameWithAByteOrderMarkAndCrlf) {
  const std::string text = replaced(kFile, R"("By design.")", "\"\"\"\nBy\ndesign.\n\"\"\"");
  EXPECT_THAT(known_from("\xEF\xBB\xBF" + replaced(text, "\n", "\r\n")),
              ElementsAre(Field(&KnownDeviation::reason, "By\ndesign.")));
  EXPECT_THAT(known_from("format = 1"), IsEmpty());
}

TEST(KnownFile, AMistakeIsRefusedWithItsLineAndWhatWouldBeRight) {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"", ":1: a file of known deviations starts with 'format = 1'"},
      {replaced(kFile, "= 1", "= 2"), ":1: format: format 2 needs a newer rankcheck"},
      {replaced(kFile, "[[known]]", "[known]"), ":2: known: expected a list of tables"},
      {replaced(kFile, "gradient", "gradients"), ":4: known.check: unknown check 'gradients' (did"},
      {replaced(kFile, "scaled", "missed"), "'missed'; the choices are scaled, unsynchronized"},
      {replaced(kFile, "By design.", " "), ":6: known.reason: must not be blank"},
      {replaced(kFile, "reason", "# reason"), ":2: known: the key 'reason' is missing"},
      {kFile + "max_relative_error = 0", ":7: known.max_relative_error: expected a number above 0"},
      {kFile + "ranks = [2]", ":7: known: unknown key 'ranks'"},
      {kFile + R"(where.variant = ["c"])", ":7: known.where.variant: unknown variant 'c'"},
  };
  for (const auto& mistake : mistakes) {
    EXPECT_THAT(usage_error_of([&] { known_from(mistake.first); }), HasSubstr(mistake.second));
  }
}

TEST(KnownFile, ADraftHasEachNewKindOnceAndIsRefusedUntilFilledIn) {
  Finding unruly = kMissed;
  unruly.message = "\x1b[31m\xFF\r\n[[known]]";
  CaseResult result = judged(kFile, {kHalved, unruly, kMissed});
  result.scenario = R"(a "quoted\ name)";
  const std::string draft = draft_known({result, result});
  EXPECT_THAT(draft, Not(HasSubstr("scaled")));
  EXPECT_THAT(usage_error_of([&] { known_from(draft); }),
              HasSubstr(":9: known.reason: this is still the placeholder of --write-known"));
  EXPECT_THAT(known_from(replaced(draft, "TODO", "Done")),
              ElementsAre(AllOf(Field(&KnownDeviation::scenarios, ElementsAre(result.scenario)),
                                Field(&KnownDeviation::kind, "missed"))));
}

}  // namespace
}  // namespace rankcheck
