// Random choices for the property tests. A failure names its seed.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <random>
#include <string>

namespace rankcheck {

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  /// Both ends included. The standard's distributions differ between libraries.
  int between(int lowest, int highest) {
    return lowest + static_cast<int>(engine_() % (highest - lowest + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }
  auto pick(const auto& values) {
    return *std::next(values.begin(), between(0, static_cast<int>(values.size()) - 1));
  }

 private:
  std::mt19937 engine_;
};

/// Tries `property` on `seeds` seeds, or on a hundred times as many under ci/abuse.
void for_each_seed(int seeds, const auto& property) {
  if (std::getenv("RANKCHECK_ABUSE") != nullptr) seeds *= 100;
  for (int seed = 0; seed < seeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    property(dice);
  }
}

}  // namespace rankcheck
