#include "harness/catalog/matrix.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "harness/support/has.h"
#include "harness/support/names.h"
#include "harness/support/text.h"

namespace rankcheck {

std::string describe_point(const Point& point) {
  return fmt::format("{}{}, {}, {}, {}",
                     point.variant.empty() ? "" : "variant " + point.variant + ", ",
                     name_of(point.strategy), name_of(point.backend), count_of(point.ranks, "rank"),
                     name_of(point.precision));
}

std::vector<Point> Matrix::points() const {
  std::vector<Point> points;
  for (const std::string& variant : variants) {
    for (const Strategy strategy : strategies) {
      for (const Backend backend : backends) {
        for (const int count : ranks) {
          if (strategy == Strategy::single && count != 1) continue;
          for (const Precision precision : precisions) {
            points.push_back({variant, strategy, backend, count, precision});
          }
        }
      }
    }
  }
  return points;
}

bool Matrix::contains(const Point& point) const {
  return strategies.contains(point.strategy) && backends.contains(point.backend) &&
         ranks.contains(point.ranks) && precisions.contains(point.precision) &&
         has(variants, point.variant);
}

Matrix Matrix::within(const Matrix& region) const {
  const auto common = [](auto ours, const auto& theirs) {
    std::erase_if(ours, [&](const auto& value) { return !theirs.contains(value); });
    return ours;
  };
  const std::unordered_set<std::string_view> names(region.variants.begin(), region.variants.end());
  return {.variants = common(variants, names),
          .strategies = common(strategies, region.strategies),
          .backends = common(backends, region.backends),
          .ranks = common(ranks, region.ranks),
          .precisions = common(precisions, region.precisions)};
}

Matrix Matrix::overridden_by(const Matrix& options) const {
  Matrix matrix = *this;
  if (!options.strategies.empty()) matrix.strategies = options.strategies;
  if (!options.backends.empty()) matrix.backends = options.backends;
  if (!options.ranks.empty()) matrix.ranks = options.ranks;
  if (!options.precisions.empty()) matrix.precisions = options.precisions;
  if (!options.variants.empty()) {
    std::erase_if(matrix.variants, [&](const auto& name) { return !has(options.variants, name); });
  }
  return matrix;
}

}  // namespace rankcheck
