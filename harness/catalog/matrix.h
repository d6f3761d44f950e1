// The axes that a scenario crosses, and the points at which they meet.
#pragma once

#include <rankcheck/job.h>

#include <set>
#include <string>
#include <vector>

#include "harness/support/rank_set.h"

namespace rankcheck {

struct Point {
  std::string variant;  ///< Empty in a scenario without variants.
  Strategy strategy = Strategy::ddp;
  Backend backend = Backend::gloo;
  int ranks = 1;
  Precision precision = Precision::fp32;

  bool operator==(const Point&) const = default;
  [[nodiscard]] int processes() const { return strategy == Strategy::ddp ? ranks : 1; }
};

/// "variant bare, ddp, virtual, 4 ranks, fp16"
std::string describe_point(const Point& point);

/// A scenario's axes, or a part of them: the values that options ask for, the region where a
/// fault shows.
struct Matrix {
  std::vector<std::string> variants;
  std::set<Strategy> strategies;
  std::set<Backend> backends;
  RankSet ranks;
  std::set<Precision> precisions;

  /// Every crossing, with the last axis varying fastest. `single` exists only at 1 rank.
  [[nodiscard]] std::vector<Point> points() const;
  [[nodiscard]] bool contains(const Point& point) const;

  /// The values that `region` has too.
  [[nodiscard]] Matrix within(const Matrix& region) const;

  /// Each axis of `options` that has values replaces ours. Variants cannot be made up, so that
  /// axis only narrows.
  [[nodiscard]] Matrix overridden_by(const Matrix& options) const;
};

}  // namespace rankcheck
