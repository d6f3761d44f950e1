// `std::ranges::contains`, which C++20 lacks.
#pragma once

#include <algorithm>

namespace rankcheck {

bool has(const auto& values, const auto& value) {
  return std::ranges::find(values, value) != std::ranges::end(values);
}

}  // namespace rankcheck
