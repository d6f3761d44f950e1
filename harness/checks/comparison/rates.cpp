#include "harness/checks/comparison/rates.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "harness/checks/reference/tolerance.h"

namespace rankcheck::compare {
namespace {

constexpr double kRateRounding = 1e-6;  // A rate may be kept in fp32.

using RatesByTensor = std::map<std::string, std::map<int, const Difference*>>;

RatesByTensor by_tensor_and_step(std::span<const Difference> all) {
  RatesByTensor rates;
  for (const Difference& each : all) rates[each.name].try_emplace(each.step, &each);
  return rates;
}

bool is_between(double value, double first, double second, double slack) {
  return value >= std::min(first, second) - slack && value <= std::max(first, second) + slack;
}

Finding finding_on_rate(const Difference& own, const std::string& contrast) {
  return {.check = Check::update,
          .kind = "learning-rate",
          .rank = own.rank,
          .step = own.step,
          .tensor = own.name,
          .message = fmt::format("{}'s learning rate is {:.6g}, {}", own.name, own.observed_rate,
                                 contrast),
          .expected = own.expected_rate,
          .observed = own.observed_rate,
          .source = own.source};
}

/// The schedule may have a floor or a start that is not scaled, of up to a quarter of its peak. Its
/// steps are then a little more than `factor` times one rank's. With a wrong length, they are
/// several times more or less.
bool is_scaled_by(const std::map<int, const Difference*>& steps, double factor) {
  constexpr double kMostSteepening = 4.0 / 3;
  const Difference* last = nullptr;
  bool moves = false;
  for (const auto& [step, each] : steps) {
    const double slack = kRateRounding * each->observed_rate;
    if (!is_between(each->observed_rate, each->expected_rate, factor * each->expected_rate,
                    slack)) {
      return false;
    }
    const double change =
        last == nullptr ? 0 : factor * (each->expected_rate - last->expected_rate);
    const double own = last == nullptr ? 0 : each->observed_rate - last->observed_rate;
    if (!is_between(own, change, kMostSteepening * change, slack)) return false;
    moves |= !within(change, slack);
    last = each;
  }
  return moves || within(last->observed_rate - (factor * last->expected_rate),
                         kRateRounding * last->observed_rate);
}

}  // namespace

bool has_same_rate(const Difference& difference) {
  return within(difference.observed_rate - difference.expected_rate,
                kRateRounding * difference.observed_rate);
}

std::optional<Finding> rate_finding(std::span<const Difference> all, std::string_view other) {
  const auto own = std::ranges::find_if_not(all, has_same_rate);
  if (own == all.end()) return std::nullopt;
  return finding_on_rate(*own, fmt::format("and {} is {:.6g}", other, own->expected_rate));
}

bool has_scaled_rates(std::span<const Difference> all, int ranks) {
  return std::ranges::all_of(by_tensor_and_step(all), [&](const auto& tensor) {
    return is_scaled_by(tensor.second, ranks) || is_scaled_by(tensor.second, std::sqrt(ranks));
  });
}

std::optional<Finding> implausible_rate(std::span<const Difference> all, int ranks) {
  constexpr double kMostHaste = 1.25;  // An epoch on several ranks may drop more of its end.
  const RatesByTensor rates = by_tensor_and_step(all);
  for (const Difference& own : all) {
    const std::map<int, const Difference*>& steps = rates.at(own.name);
    const int horizon = static_cast<int>(std::ceil(kMostHaste * ranks * own.step)) + ranks;
    if (!steps.contains(horizon)) continue;
    double lowest = own.expected_rate;
    double highest = own.expected_rate;
    for (auto each = steps.begin(); each != steps.upper_bound(horizon); ++each) {
      lowest = std::min(lowest, each->second->expected_rate);
      highest = std::max(highest, each->second->expected_rate);
    }
    if (is_between(own.observed_rate, lowest, ranks * highest, kRateRounding * highest)) continue;
    const bool is_low = own.observed_rate < lowest;
    return finding_on_rate(own,
                           fmt::format("and up to its step {}, one rank's is at {} {:.6g}", horizon,
                                       is_low ? "least" : "most", is_low ? lowest : highest));
  }
  return std::nullopt;
}

}  // namespace rankcheck::compare
