#include <gmock/gmock.h>

#include "harness/commands/validate/plan.h"
#include "tests/core/commands/validate/machine.h"

namespace rankcheck::validate::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

Assessment links_of(const Hardware& hardware) {
  Assessment assessment;
  check_links(hardware, assessment);
  return assessment;
}

/// With these links wrong.
Strings corrupt(Hardware hardware, const std::function<bool(int, int)>& is_wrong) {
  for (LinkFigures& each : hardware.links) each.tally.wrong = is_wrong(each.from, each.to) ? 1 : 0;
  return blamed(links_of(hardware).suspects);
}

/// With these links three times as slow, also when they are timed alone.
Assessment slow(Hardware hardware, const std::function<bool(int, int)>& is_slow) {
  for (LinkFigures& each : hardware.links) {
    if (is_slow(each.from, each.to)) each.alone_s = each.timing.median_s = each.timing.best_s *= 3;
  }
  return links_of(hardware);
}

TEST(Rounds, HaveEveryPairOnceAndNoRankTwice) {
  EXPECT_THAT(rounds_of_pairs(1), IsEmpty());
  for (int ranks = 2; ranks <= 64; ++ranks) {
    const std::vector<Round> rounds = rounds_of_pairs(ranks);
    EXPECT_EQ(std::ssize(rounds), ranks - 1 + (ranks % 2));
    std::set<Pair> pairs;
    for (const Round& round : rounds) {
      std::set<int> busy;
      for (const auto& [low, high] : round) {
        ASSERT_TRUE(0 <= low && low < high && high < ranks);
        ASSERT_TRUE(busy.insert(low).second && busy.insert(high).second);
        ASSERT_TRUE(pairs.emplace(low, high).second);
      }
    }
    EXPECT_EQ(std::ssize(pairs), ranks * (ranks - 1) / 2);
  }
}

TEST(Links, PassWhereThoseBetweenHostsAreAllSlower) {
  const Assessment assessment = links_of(sound_machine(2, 4));
  EXPECT_THAT(assessment.findings, IsEmpty());
  EXPECT_THAT(assessment.gaps, IsEmpty());
}

TEST(Links, CannotPassWithOneLeftOut) {
  Hardware hardware = sound_machine(1, 4);
  hardware.links.pop_back();
  EXPECT_THAT(links_of(hardware).gaps, ElementsAre("only 11 of 12 links carried a copy"));
}

TEST(Links, PinCorruptionOnTheFewestParts) {
  const Hardware cluster = sound_machine(3, 4);
  EXPECT_THAT(corrupt(cluster, [](int from, int to) { return from + to == 1; }),
              ElementsAre("link 0 1: hardware/wrong-elements"));
  EXPECT_THAT(
      corrupt(cluster, [](int from, int to) { return from == 6 || (from == 2 && to == 9); }),
      ElementsAre("device 6: hardware/wrong-elements", "link 2 9: hardware/wrong-elements"));
  EXPECT_THAT(corrupt(cluster, [](int from, int to) { return to / 4 == 1 && from / 4 != 1; }),
              ElementsAre("host node1: hardware/wrong-elements"));
  EXPECT_THAT(
      corrupt(sound_machine(2, 2), [](int from, int to) { return from / 2 != to / 2; }),
      ElementsAre("host node0: hardware/wrong-elements", "host node1: hardware/wrong-elements"));
}

TEST(Links, AreSlowAgainstTheirOwnSort) {
  const Hardware cluster = sound_machine(2, 4);
  EXPECT_THAT(blamed(slow(cluster, [](int from, int to) { return from == 1 && to == 2; }).suspects),
              ElementsAre("link 1 2: hardware/slow-link"));
  EXPECT_THAT(blamed(slow(cluster, [](int from, int to) { return from == 5 || to == 5; }).suspects),
              ElementsAre("device 5: hardware/slow-link"));
}

TEST(Links, AreNotSlowIfOneTryWasFast) {
  Hardware hardware = sound_machine(1, 4);
  link(hardware, 0, 3).timing.median_s = 1;
  EXPECT_THAT(pairs_that_seem_slow(hardware), IsEmpty());

  link(hardware, 0, 3).timing.best_s = 1;
  EXPECT_THAT(pairs_that_seem_slow(hardware), ElementsAre(Pair(0, 3)));
  Records alone = sound_inventory(1, 4);
  alone.ranks[3].links = {{.from = 0, .to = 3, .timing = {1e-3, 1, 12}}};
  gather_links_alone(hardware, alone);
  EXPECT_THAT(links_of(hardware).findings, IsEmpty());
}

TEST(Links, ThatAreSlowAlikeForEveryDeviceAreTheHostsDesign) {
  const auto is_across = [](int from, int to) { return from + to == 7; };
  const Assessment assessment = slow(sound_machine(1, 8), is_across);
  EXPECT_THAT(assessment.findings, IsEmpty());
  EXPECT_THAT(assessment.notes, SizeIs(1));
}

TEST(Links, OfOneHostAreNoDesignIfAnotherHostLacksIt) {
  const auto all = [](int from, int to) { return from >= 8 && to >= 8; };
  const auto some = [](int from, int to) { return from >= 8 && from + to == 23; };
  EXPECT_THAT(slow(sound_machine(2, 8), all).findings, testing::Not(IsEmpty()));
  EXPECT_THAT(slow(sound_machine(2, 8), some).findings, SizeIs(4));
}

TEST(Links, BeyondTheDesignAreBlamedAlone) {
  Hardware hardware = sound_machine(1, 8);
  link(hardware, 0, 1).timing.best_s *= 3;
  const auto is_slow = [](int from, int to) { return from + to == 7 || (from == 0 && to == 1); };
  EXPECT_THAT(blamed(slow(hardware, is_slow).suspects),
              ElementsAre("link 0 1: hardware/slow-link"));
}

TEST(Links, ShowOneSlowPartAmongThree) {
  EXPECT_THAT(
      blamed(slow(sound_machine(1, 3), [](int from, int to) { return from == 2 || to == 2; })
                 .suspects),
      ElementsAre("device 2: hardware/slow-link"));
  EXPECT_THAT(blamed(slow(sound_machine(3, 2),
                          [](int from, int to) { return (from / 2 == 1) != (to / 2 == 1); })
                         .suspects),
              ElementsAre("host node1: hardware/slow-link"));
}

TEST(CollectiveStage, HaveTheBandwidthsOfNcclTests) {
  Records records = sound_inventory(1, 4);
  Hardware hardware;
  gather_inventory(hardware, records);
  for (RankRecord& record : records.ranks) {
    const double seconds = record.end.rank < 2 ? 0.25 : 0.75;
    for (const Operation operation : all_values<Operation>()) {
      record.collectives.push_back(
          {operation, "float32", 4'000'000'000, {}, Timing{0, seconds, 1}});
    }
  }
  gather_collectives(hardware, records);
  std::vector<double> busbw;
  for (const CollectiveFigures& figures : hardware.collectives) {
    EXPECT_EQ(figures.algbw, 8);
    busbw.push_back(*figures.busbw);
  }
  EXPECT_THAT(busbw, ElementsAre(12, 6, 6, 8, 6, 8));
}

TEST(CollectiveStage, NameADeviceOnlyIfNothingSaysMore) {
  Hardware hardware = sound_machine(1, 4);
  Records records = sound_inventory(1, 4);
  for (RankRecord& record : records.ranks) record.collectives = hardware.collectives;
  records.ranks[3].collectives[1].tally.wrong = 1;
  std::map<Stage, Assessment> stages;
  check_collectives(hardware, records, stages[Stage::collectives]);
  EXPECT_THAT(blamed(gather_suspects(stages)), ElementsAre("device 3: hardware/wrong-elements"));

  link(hardware, 1, 3).tally.wrong = 1;
  stages[Stage::links] = links_of(hardware);
  EXPECT_THAT(blamed(gather_suspects(stages)), ElementsAre("link 1 3: hardware/wrong-elements"));

  records.ranks[0].collectives[1].tally.wrong = 1;
  Assessment spread;
  check_collectives(hardware, records, spread);
  EXPECT_THAT(spread.findings, SizeIs(2));
  EXPECT_THAT(spread.suspects, IsEmpty());
}

TEST(CollectiveStage, CannotPassUnchecked) {
  Assessment assessment;
  check_collectives(sound_machine(1, 2), sound_inventory(1, 2), assessment);
  EXPECT_THAT(assessment.gaps, SizeIs(2));
}

}  // namespace
}  // namespace rankcheck::validate::test
