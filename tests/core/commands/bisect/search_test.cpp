#include "harness/commands/bisect/search.h"

#include <gmock/gmock.h>

#include <set>

namespace rankcheck::bisect {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using FindingList = std::vector<Finding>;

const Finding kScaled{.check = Check::gradient, .kind = "scaled", .step = 2};
const Finding kWrong{.check = Check::gradient, .kind = "wrong", .step = 0};
const Finding kLoss{.check = Check::loss, .kind = "wrong"};
const Finding kOrder{.check = Check::data, .kind = "same-order"};

Finding crash(int step, const char* message = "threw: KeyError: 'lr'") {
  return {.check = Check::completion, .kind = "crash", .step = step, .message = message};
}

Results run_with(const FindingList& findings) {
  Results results;
  CaseResult& result = results.cases.emplace_back();
  result.id = "one";
  result.findings = findings;
  result.judged = {Check::completion, Check::loss, Check::gradient, Check::data};
  return results;
}

Mark mark_of(const FindingList& bad, const FindingList& tried) {
  return read_symptoms(symptoms_of(run_with(bad)), run_with(tried)).mark();
}

TEST(Symptoms, AnUnrelatedFindingMakesNoRevisionBad) {
  EXPECT_EQ(mark_of({kScaled}, {kOrder}), Mark::good);
  EXPECT_EQ(mark_of({kScaled}, {kOrder, kScaled}), Mark::bad);
  EXPECT_EQ(mark_of({kScaled, kLoss}, {kLoss}), Mark::good);
}

TEST(Symptoms, ACrashHidesWhatItCameBefore) {
  EXPECT_EQ(mark_of({kScaled}, {crash(1)}), Mark::skip);
  EXPECT_EQ(mark_of({kScaled}, {kScaled, crash(3)}), Mark::bad);
  // The bad end got no further, and showed it.
  EXPECT_EQ(mark_of({kScaled, crash(3)}, {crash(3)}), Mark::good);
  EXPECT_EQ(mark_of({kScaled, crash(3)}, {crash(1)}), Mark::skip);
}

TEST(Symptoms, AnotherDiagnosisFromTheSameCheckHidesIt) {
  EXPECT_EQ(mark_of({kScaled}, {kWrong}), Mark::skip);
  EXPECT_EQ(mark_of({kScaled, kLoss}, {kWrong, kLoss}), Mark::skip);

  const Symptoms fresh = read_good_end(symptoms_of(run_with({kScaled})), run_with({kWrong})).absent;
  ASSERT_EQ(fresh.size(), 1);
  EXPECT_EQ(read_symptoms(fresh, run_with({kWrong})).mark(), Mark::good);
}

TEST(Symptoms, UnderWatchAnyStrangeFindingMayHideIt) {
  Results tried = run_with({kLoss});
  tried.cases[0].scenario = kWatchScenario;
  EXPECT_EQ(read_symptoms(symptoms_of(run_with({kScaled})), tried).mark(), Mark::skip);
}

TEST(Symptoms, ACrashIsKnownByItsErrorLessItsFigures) {
  const Finding followed = crash(1, "threw: OSError: cannot open /tmp/a1/x after 3 tries");
  EXPECT_EQ(mark_of({followed}, {crash(2, "threw: OSError: cannot open /tmp/b/x after 4 tries")}),
            Mark::bad);
  EXPECT_EQ(mark_of({followed}, {crash(1, "threw: ImportError: no module")}), Mark::skip);
  EXPECT_EQ(mark_of({followed}, {}), Mark::good);
}

TEST(Symptoms, SilenceIsNotGood) {
  const Symptoms symptoms = symptoms_of(run_with({kScaled}));
  const auto why = [&](const Results& results) {
    const Reading reading = read_symptoms(symptoms, results);
    EXPECT_EQ(reading.mark(), Mark::skip);
    return reading.why_hidden;
  };
  EXPECT_EQ(why({}), "one did not run");
  Results results = run_with({});
  results.cases[0].gaps = {"gradient: no gradient was seen"};
  EXPECT_THAT(why(results), HasSubstr("no gradient was seen"));
  results.cases[0].gaps = {"the run broke off: killed"};
  EXPECT_THAT(why(results), HasSubstr("broke off"));
  results.cases[0].gaps = {};
  results.cases[0].judged = {Check::completion};
  EXPECT_EQ(why(results), "the gradient check had no evidence");
}

TEST(Symptoms, AreNeitherKnownNorAtTheGoodEnd) {
  Results bad = run_with({kScaled, kLoss, kOrder});
  bad.cases[0].known["loss/wrong"] = "accepted";
  const Reading reading = read_good_end(symptoms_of(bad), run_with({kOrder}));
  EXPECT_EQ(describe(reading.absent), "gradient/scaled in one");
  EXPECT_EQ(describe(reading.shown), "data/same-order in one");
}

/// Revisions "0" to "60" in a line. Those up to `good` lead to the good end.
class Line : public History {
 public:
  explicit Line(int good) : good_(good) {}
  [[nodiscard]] Bounds ends() const override { return {"60", {std::to_string(good_)}}; }
  [[nodiscard]] std::vector<Revision> suspects(const Bounds& bounds) const override {
    int good = 0;
    for (const Revision& each : bounds.good) good = std::max(good, std::stoi(each));
    std::vector<Revision> left;
    for (int at = std::stoi(bounds.bad); at > good; --at) left.push_back(std::to_string(at));
    return left;
  }
  [[nodiscard]] Revision choose(const Bounds& bounds) const override {
    std::vector<Revision> left = suspects(bounds);
    std::erase_if(left, [&](const Revision& each) { return bounds.skipped.contains(each); });
    return left.at(left.size() / 2);
  }
  [[nodiscard]] std::vector<Revision> parents(const Revision& revision) const override {
    return {std::to_string(std::stoi(revision) - 1)};
  }

 private:
  int good_;
};

/// Revisions `first` to `last` have the finding.
struct Stretch {
  Finding finding;
  int first;
  int last = 60;
};

struct Outcome {
  std::vector<Onset> onsets;
  std::set<Revision> tried;
};

Outcome search(const std::vector<Stretch>& stretches, int good = 0) {
  const auto results_at = [&](int at) {
    FindingList findings;
    for (const auto& [finding, first, last] : stretches) {
      if (at < first || at > last) continue;
      if (finding.kind == "crash") return run_with({finding});
      findings.push_back(finding);
    }
    return run_with(findings);
  };
  Outcome outcome;
  outcome.onsets = find_onsets(Line(good), symptoms_of(results_at(60)),
                               [&](const Revision& revision, const Symptoms& symptoms) {
                                 outcome.tried.insert(revision);
                                 return read_symptoms(symptoms, results_at(std::stoi(revision)));
                               });
  return outcome;
}

TEST(Search, FindsEveryCulpritPastAFailureThatSharesAFinding) {
  for (int culprit = 1; culprit <= 60; ++culprit) {
    const Outcome outcome = search({{kScaled, culprit}, {kLoss, culprit}, {kLoss, 1, culprit - 2}});
    ASSERT_EQ(outcome.onsets.size(), 1);
    EXPECT_THAT(outcome.onsets[0].suspects, ElementsAre(std::to_string(culprit)));
    EXPECT_LE(outcome.tried.size(), 2 + 6);
  }
}

TEST(Search, TellsTwoRegressionsApartAndEndsWithTheEarlier) {
  const std::vector<Onset> onsets = search({{kOrder, 44}, {kScaled, 13}}).onsets;
  ASSERT_EQ(onsets.size(), 2);
  EXPECT_THAT(onsets[0].suspects, ElementsAre("44"));
  EXPECT_EQ(describe(onsets[0].symptoms), "data/same-order in one");
  EXPECT_THAT(onsets[1].suspects, ElementsAre("13"));
  EXPECT_EQ(describe(onsets[1].symptoms), "gradient/scaled in one");
}

TEST(Search, SkipsLeaveARangeOnlyIfTheyTouchTheCulprit) {
  EXPECT_THAT(search({{kScaled, 35}, {crash(0), 25, 33}}).onsets.at(0).suspects, ElementsAre("35"));
  EXPECT_THAT(search({{kScaled, 31}, {crash(0), 30, 32}}).onsets.at(0).suspects,
              ElementsAre("33", "32", "31", "30"));
}

TEST(Search, BlamesNoRevisionForWhatItsParentHas) {
  const std::vector<Onset> onsets = search({{kScaled, 5}}, /*good=*/10).onsets;
  ASSERT_EQ(onsets.size(), 1);
  EXPECT_TRUE(onsets[0].before_good_end);
  EXPECT_THAT(onsets[0].suspects, ElementsAre("10"));
}

}  // namespace
}  // namespace rankcheck::bisect
