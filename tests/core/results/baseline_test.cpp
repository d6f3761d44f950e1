#include "harness/results/baseline.h"

#include <gmock/gmock.h>

#include "harness/results/case_copies.h"
#include "harness/results/case_text.h"
#include "harness/results/comparison.h"
#include "harness/results/overview.h"
#include "harness/results/results_file.h"
#include "harness/results/verdict.h"
#include "harness/trace/case_folder.h"

namespace rankcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

/// A case that has been judged, with these kinds of finding about its gradient.
CaseResult ran(const std::string& id, const std::vector<std::string>& kinds = {}) {
  Judgement judgement{.findings = {}, .judged = {Check::completion, Check::gradient}, .gaps = {}};
  for (const std::string& kind : kinds) {
    judgement.findings.push_back({.check = Check::gradient, .kind = kind, .message = "off"});
  }
  CaseResult result;
  result.id = id;
  result.seconds = 1;
  decide_verdict(result, judgement);
  return result;
}

CaseResult skipped(const std::string& id) {
  CaseResult result;
  result.id = id;
  result.verdict = Verdict::skip;
  result.reason = "no GPU";
  return result;
}

Results run_of(std::vector<CaseResult> cases, std::optional<Shard> shard = {}) {
  Results results;
  results.command = "run";
  results.complete = true;
  results.shard = shard;
  results.cases = std::move(cases);
  return results;
}

CaseKind gradient(const char* id, const char* kind) { return {id, Check::gradient, kind}; }

TEST(Comparison, SortsEachChangeAndSaysIt) {
  CaseResult unjudged = ran("blind");
  unjudged.judged = {Check::completion};
  const Results before = run_of({ran("a", {"scaled", "scaled", "wrong"}), ran("b"), ran("gone"),
                                 ran("skip"), skipped("never"), ran("blind", {"wrong"})});
  Results after = run_of({ran("a", {"scaled", "missing"}), ran("b", {"scaled"}), skipped("skip"),
                          unjudged, ran("fresh", {"wrong"})});
  after.baseline = BaselineOutcome{{}, compare_results(before, after)};
  EXPECT_EQ(describe_baseline(after),
            R"(Against the baseline: 3 new, 1 fixed, 1 still failing, 3 no longer run
  new:
    a      gradient/missing
    b      gradient/scaled
    fresh  gradient/wrong
  fixed:
    a  gradient/wrong
  still failing:
    a  gradient/scaled
  no longer run:
    gone   not in the matrix
    skip   skipped: no GPU
    blind  no evidence for gradient, which had some
)");
}

TEST(Comparison, CallsNeitherAKnownFindingNewNorAnUnfinishedCaseLost) {
  Results after = run_of({ran("a", {"scaled", "wrong"})});
  after.cases[0].known["gradient/scaled"] = "By design.";
  after.complete = false;
  const Comparison changes = compare_results(run_of({ran("a"), ran("b")}), after);
  EXPECT_THAT(changes.added, ElementsAre(gradient("a", "wrong")));
  EXPECT_THAT(changes.no_longer_run, IsEmpty());
}

TEST(Comparison, NoticesALostFeatureUnlessTheOldFindingWasItsLack) {
  const auto accepted = [](const char* id) {
    CaseResult result = ran(id, {"scaled"});
    result.known["gradient/scaled"] = "By design.";
    result.verdict = Verdict::known;
    return result;
  };
  Results after = run_of({ran("passed"), accepted("known"), ran("lacked")});
  for (CaseResult& each : after.cases) each.untested = {"unused-parameters"};
  const Results before = run_of({ran("passed"), accepted("known"), accepted("lacked")});
  after.baseline = BaselineOutcome{{}, compare_results(before, after)};
  EXPECT_THAT(describe_baseline(after), testing::EndsWith(R"(  no longer run:
    passed  the trainer has lost unused-parameters
    known   the trainer has lost unused-parameters
)"));
}

class SavedResults : public testing::Test {
 protected:
  fs::path save_text(const std::string& name, const std::string& text) {
    fs::create_directories(folder.path() / name);
    replace_file(folder.path() / name / kResultsFile, text);
    return folder.path() / name;
  }
  fs::path save(const std::string& name, const Results& results) {
    return save_text(name, results_json(results));
  }
  Baseline load(const std::vector<fs::path>& paths) {
    return {paths, "run", folder.path() / "out"};
  }
  static Verdict verdict(const Baseline& baseline, CaseResult result) {
    baseline.accept(result);
    return result.verdict;
  }

  TemporaryFolder folder;
};

TEST_F(SavedResults, ReadBackAsTheyWereWritten) {
  Results results = run_of({ran("é\n\"", {"wrong"}), skipped("b")}, Shard{2, 3});
  results.cases[0].exhibits->steps = {{.step = 1, .loss = 0.1}};
  results.cases[0].log_tails = {"", "x\ny"};
  results.cases[0].repeats = Repeats{.runs = 3, .failed = 1};
  results.baseline = BaselineOutcome{{"f"}, {{gradient("a", "x")}, {}, {}, {{"b", "why"}}}};
  const std::string text = results_json(results);
  EXPECT_EQ(results_json(read_results(save("a", results))), text);
  EXPECT_EQ(results_json(read_results(save_text("b", "\uFEFF" + text) / kResultsFile)), text);
  EXPECT_EQ(Json::parse(text)["baseline"]["new"][0]["kind"], "x");
  EXPECT_THAT(text, HasSubstr("\n    \"verdict\": \"fail\",\n"));
  EXPECT_THAT(read_results(save("c", run_of({}))).cases, IsEmpty());
}

TEST_F(SavedResults, AreRefusedWithTheCause) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "not valid JSON"},
           {R"({"format": 1, "cases": [)", "line 1"},
           {"[1]", "not a results.json of rankcheck"},
           {R"({"tool": "other", "format": 1, "cases": []})", "not a results.json of rankcheck"},
           {R"({"format": 2})", "format 2 needs a newer rankcheck; this one reads format 1"},
           {R"({"format": 1, "cases": [{"id": "a"}]})", "case 1: key 'verdict' not found"},
           {R"({"format": 1, "cases": [{"id": "a", "verdict": "ok", "findings": []}]})",
            R"(case 1: unknown name "ok")"}}) {
    const fs::path path = save_text("bad", text);
    EXPECT_THAT([&] { read_results(path); }, ThrowsMessage<UsageError>(HasSubstr(message)));
  }
  EXPECT_THAT([&] { read_results(folder.path()); },
              ThrowsMessage<UsageError>(HasSubstr("results.json: No such file")));
}

TEST_F(SavedResults, AcceptOnlyTheSameKindInTheSameCase) {
  const Baseline baseline = load({save("old", run_of({ran("a", {"scaled"}), ran("b")}))});
  EXPECT_EQ(verdict(baseline, ran("a", {"scaled"})), Verdict::known);
  EXPECT_EQ(verdict(baseline, ran("a", {"scaled", "wrong"})), Verdict::fail);
  EXPECT_EQ(verdict(baseline, ran("b", {"scaled"})), Verdict::fail);
  EXPECT_EQ(verdict(baseline, ran("a")), Verdict::pass);
  CaseResult with_gap = ran("a", {"scaled"});
  with_gap.gaps = {"no loss"};
  EXPECT_EQ(verdict(baseline, with_gap), Verdict::error);
}

TEST_F(SavedResults, MissOnlyTheCasesThatNoOtherShardRuns) {
  const fs::path first = save("all/1", run_of({ran("a"), ran("gone")}, Shard{1, 2}));
  const fs::path second = save("all/2", run_of({ran("b")}, Shard{2, 2}));
  const auto shortfalls = [&](const std::vector<fs::path>& paths, Results results,
                              const std::set<std::string>& deselected) {
    load(paths).compare(results, deselected);
    return results.shortfalls;
  };
  EXPECT_THAT(shortfalls({folder.path() / "all", first}, run_of({ran("a")}, Shard{1, 3}), {"b"}),
              ElementsAre(HasSubstr("1 case of the baseline no longer ran, such as gone")));
  EXPECT_THAT(shortfalls({second}, run_of({ran("b")}, Shard{2, 2}), {"a"}), IsEmpty());
  EXPECT_THAT(shortfalls({second}, run_of({ran("a"), ran("b")}), {}),
              ElementsAre("the baseline lacks its shard 1/2"));
}

TEST_F(SavedResults, AreNoBaselineIfUnfinishedOverlappingOrOfAnotherCommand) {
  const auto refuses = [&](const std::vector<fs::path>& paths, const char* message) {
    EXPECT_THAT([&] { load(paths); }, ThrowsMessage<UsageError>(HasSubstr(message)));
  };
  Results results = run_of({ran("a")});
  refuses({save("1", results), save("2", results)}, "has a a second time");
  results.complete = false;
  refuses({save("3", results)}, "did not finish");
  results.command = "watch";
  refuses({save("4", results)}, "results of `watch`, not of `run`");
}

TEST_F(SavedResults, InTheOutputFolderStayInForceUntilARunPasses) {
  const fs::path out = save("out", run_of({ran("a")}));
  load({out}).set_aside();
  save("out", run_of({ran("a", {"wrong"})}));
  EXPECT_EQ(verdict(load({out}), ran("a", {"wrong"})), Verdict::fail);
  load({out}).set_aside();
  EXPECT_EQ(verdict(load({out / kResultsFile}), ran("a", {"wrong"})), Verdict::fail);
  load({}).release(run_of({ran("b")}), true);  // Such as a case's rerun command.
  EXPECT_EQ(verdict(load({out}), ran("a", {"wrong"})), Verdict::fail);
  load({}).release(run_of({ran("a", {"wrong"})}), false);
  EXPECT_EQ(verdict(load({out}), ran("a", {"wrong"})), Verdict::known);
}

TEST_F(SavedResults, LeaveAKindToTheKnownEntryThatNamesItsError) {
  const Baseline baseline = load({save("old", run_of({ran("a", {"wrong"})}))});
  CaseResult result = ran("a", {"wrong"});
  baseline.accept(
      result, {{.scenarios = {"*"}, .check = Check::gradient, .kind = "wrong", .error = "other"}});
  EXPECT_EQ(result.verdict, Verdict::fail);
}

TEST_F(SavedResults, FallShortIfAnAcceptedCaseLosesEvidenceOrTheTrainerWasForgotten) {
  CaseResult old = ran("a", {"wrong"});
  old.trainer = "mine";
  const Baseline baseline = load({save("old", run_of({old}))});
  Results now = run_of({old});
  now.cases[0].judged = {Check::gradient};
  now.cases[0].trainer = "reference";
  baseline.accept(now.cases[0]);
  baseline.compare(now, {});
  EXPECT_THAT(now.shortfalls,
              ElementsAre(HasSubstr("no evidence for completion"), HasSubstr("--trainer")));
}

TEST_F(SavedResults, OfOneShardAreNotEnoughOnceOneOfItsCasesHasMoved) {
  const Baseline baseline = load({save("old", run_of({ran("a"), ran("b")}, Shard{1, 2}))});
  Results now = run_of({ran("a")}, Shard{1, 2});
  baseline.compare(now, {"b"});
  EXPECT_THAT(now.shortfalls, ElementsAre("the baseline lacks its shard 2/2"));
}

TEST_F(SavedResults, HaveTheLogsOfTheLaunchThatBrokeWithinABound) {
  for (const LaunchKind kind : all_values<LaunchKind>()) {
    const fs::path launch = launch_folder(folder.path(), kind);
    fs::create_directories(launch);
    const Ending ending = kind == LaunchKind::resumed ? Ending::threw : Ending::returned;
    replace_file(outcome_file(launch), to_text(Outcome{.ends = {{.ending = ending}}}));
    for (int rank = 0; rank < 8; ++rank) {
      replace_file(RankFiles(launch, rank).log,
                   std::string(5000, 'x') + std::string(name_of(kind)) + std::to_string(rank));
    }
  }
  const std::vector<std::string> tails = read_log_tails(folder.path());
  ASSERT_EQ(tails.size(), 8);
  EXPECT_EQ(tails[7], std::string(2040, 'x') + "resumed7");
}

TEST(Repeats, OneFailureFailsTheCaseWithEveryKindAndTheRate) {
  CaseResult in_error = ran("a");
  in_error.verdict = Verdict::error;
  CaseResult merged;
  EXPECT_TRUE(merge_repeat(merged, ran("a")));
  EXPECT_EQ(case_remark(merged), "");
  EXPECT_TRUE(merge_repeat(merged, ran("a", {"wrong"})));
  EXPECT_FALSE(merge_repeat(merged, in_error));
  EXPECT_FALSE(merge_repeat(merged, ran("a", {"scaled", "wrong"})));
  EXPECT_FALSE(merge_repeat(merged, ran("a")));
  EXPECT_EQ(merged.verdict, Verdict::fail);
  EXPECT_EQ(merged.findings.size(), 2);
  EXPECT_EQ(merged.seconds, 5);
  EXPECT_EQ(case_remark(merged),
            "gradient/wrong, gradient/scaled (failed 2, in error in 1 of 5 runs)");
}

TEST(Repeats, AKindIsKnownOnlyIfItWasInEveryRunThatHadIt) {
  CaseResult partly = ran("a", {"scaled", "wrong"});
  partly.known["gradient/scaled"] = "By design.";
  CaseResult merged;
  merge_repeat(merged, partly);
  merge_repeat(merged, ran("a", {"scaled"}));
  EXPECT_EQ(merged.new_findings().size(), 2);
}

}  // namespace
}  // namespace rankcheck
