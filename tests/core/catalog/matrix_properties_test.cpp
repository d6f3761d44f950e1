// What holds for any matrix, tried on random ones.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <algorithm>

#include "harness/commands/run/cases.h"
#include "harness/job/limits.h"
#include "tests/core/catalog/scenario_text.h"
#include "tests/core/seeded.h"

namespace rankcheck {
namespace {

constexpr int kSeeds = 30;

template <class T>
std::set<T> some_of(Dice& dice, const std::vector<T>& values) {
  std::set<T> some;
  for (int count = dice.between(1, 3); count > 0; --count) some.insert(dice.pick(values));
  return some;
}

/// One that a file may have.
Matrix any_matrix(Dice& dice) {
  const std::set<std::string> variants = some_of<std::string>(dice, {"a", "a-b", "ddp", "2"});
  Matrix matrix{.variants = {variants.rbegin(), variants.rend()},
                .strategies = some_of(dice, all_values<Strategy>()),
                .backends = some_of(dice, all_values<Backend>()),
                .ranks = some_of<int>(dice, {1, 2, 3, 4, 11, kMaxRanks}),
                .precisions = some_of(dice, all_values<Precision>())};
  if (matrix.strategies.contains(Strategy::single)) matrix.ranks.insert(1);
  return matrix;
}

/// In any order.
std::string toml_list(Dice& dice, const auto& values, const char* quote = "'") {
  std::vector<std::string> items;
  for (const auto& value : values) {
    items.insert(items.begin() + dice.between(0, static_cast<int>(items.size())),
                 fmt::format("{0}{1}{0}", quote, value));
  }
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string axes_text(Dice& dice, const Matrix& matrix) {
  return fmt::format("strategy = {}, backend = {}, ranks = {}, precision = {}",
                     toml_list(dice, matrix.strategies), toml_list(dice, matrix.backends),
                     toml_list(dice, matrix.ranks, ""), toml_list(dice, matrix.precisions));
}

std::string file_text(Dice& dice, const Matrix& matrix) {
  return fmt::format("matrix = {{ {} }}\n[variants.{}]\n", axes_text(dice, matrix),
                     fmt::join(matrix.variants, "]\n[variants."));
}

std::vector<Point> points_in(const Matrix& matrix, const Matrix& region) {
  std::vector<Point> points = matrix.points();
  std::erase_if(points, [&](const Point& point) { return !region.contains(point); });
  return points;
}

TEST(AnyMatrix, HasEachCrossingOnceAndNothingElse) {
  for_each_seed(kSeeds, [](Dice& dice) {
    const Matrix matrix = any_matrix(dice);
    std::set<std::string> distinct;
    for (const Point& point : matrix.points()) {
      EXPECT_TRUE(matrix.contains(point));
      EXPECT_TRUE(point.strategy != Strategy::single || point.ranks == 1);
      EXPECT_TRUE(distinct.insert(describe_point(point)).second);
    }
    const std::size_t single = matrix.strategies.count(Strategy::single);
    EXPECT_EQ(distinct.size(),
              (single + ((matrix.strategies.size() - single) * matrix.ranks.size())) *
                  matrix.variants.size() * matrix.backends.size() * matrix.precisions.size());
  });
}

TEST(AnyMatrix, ReadsBackFromItsFile) {
  for_each_seed(kSeeds, [](Dice& dice) {
    const Matrix matrix = any_matrix(dice);
    EXPECT_TRUE(scenario_from(file_text(dice, matrix)).matrix.points() == matrix.points());
  });
}

TEST(AnyMatrix, WithinARegionHasThePointsThatTheRegionContains) {
  for_each_seed(10 * kSeeds, [](Dice& dice) {
    const Matrix matrix = any_matrix(dice);
    const Matrix region = any_matrix(dice);
    EXPECT_TRUE(matrix.within(region).points() == points_in(matrix, region));
  });
}

TEST(AnyMatrix, TakesTheAxesThatOptionsGiveAndKeepsTheRest) {
  for_each_seed(kSeeds, [](Dice& dice) {
    const Matrix matrix = any_matrix(dice);
    Matrix options = any_matrix(dice);
    Matrix expected = options;
    expected.variants = matrix.variants;
    const auto maybe_leave_out = [&](auto axis) {
      if (dice.one_in(2)) return;
      (options.*axis).clear();
      expected.*axis = matrix.*axis;
    };
    maybe_leave_out(&Matrix::strategies);
    maybe_leave_out(&Matrix::backends);
    maybe_leave_out(&Matrix::ranks);
    maybe_leave_out(&Matrix::precisions);
    maybe_leave_out(&Matrix::variants);
    Matrix named = expected;
    if (!options.variants.empty()) named.variants = options.variants;
    EXPECT_TRUE(matrix.overridden_by(options).points() == points_in(expected, named));
  });
}

TEST(AnyMatrix, GivesCasesWithDistinctIdsThatShardsShareOutEvenly) {
  for_each_seed(kSeeds, [](Dice& dice) {
    const std::vector<Scenario> scenarios = {scenario_from(file_text(dice, any_matrix(dice)))};
    const std::vector<Case> cases = cross(scenarios, {}, {});
    const int count = dice.between(1, std::min(5, static_cast<int>(cases.size())));
    std::set<std::string> ids;
    for (int index = 1; index <= count; ++index) {
      const std::set<std::string> others = other_shards(cases, {index, count});
      EXPECT_NEAR(cases.size() - others.size(), 1.0 * cases.size() / count, 0.99);
      for (const Case& each : cases) {
        EXPECT_TRUE(others.contains(each.id()) || ids.insert(each.id()).second) << each.id();
      }
    }
    EXPECT_EQ(ids.size(), scenarios[0].matrix.points().size());
  });
}

TEST(AnyRules, AreRefusedJustIfTheyMatchNothingOrContradictEachOther) {
  std::set<bool> seen;
  for_each_seed(2 * kSeeds, [&](Dice& dice) {
    const Matrix matrix = any_matrix(dice);
    const auto any_region = [&] {
      Matrix region = matrix;
      region.ranks = any_matrix(dice).ranks;
      if (dice.one_in(2)) region.backends = {dice.pick(matrix.backends)};
      return region;
    };
    const Matrix shows = any_region();
    const Matrix hides = any_region();
    std::string text = file_text(dice, matrix) + "[faults.f]\nsummary = 's'\nfix = 'f'\n";
    text += fmt::format("shows = [{{ check = 'loss', kind = 'scaled', where = {{ {} }} }}]\n",
                        axes_text(dice, shows));
    text += fmt::format("hides = [{{ where = {{ {} }} }}]\n", axes_text(dice, hides));

    const std::vector<Point> shown = points_in(matrix, shows);
    const bool is_sound = !shown.empty() && !points_in(matrix, hides).empty() &&
                          std::ranges::none_of(shown, [&](auto& p) { return hides.contains(p); });
    seen.insert(is_sound);
    ASSERT_EQ(usage_error_of([&] { scenario_from(text); }) == "(accepted)", is_sound) << text;
    if (!is_sound) return;
    const FaultSpec fault = scenario_from(text).faults.at(0);
    for (const Point& point : matrix.points()) {
      const auto expected = fault.expected_at(point);
      EXPECT_EQ(expected && !expected->empty(), shows.contains(point));
      EXPECT_EQ(expected && expected->empty(), hides.contains(point));
    }
  });
  EXPECT_EQ(seen.size(), 2);
}

}  // namespace
}  // namespace rankcheck
