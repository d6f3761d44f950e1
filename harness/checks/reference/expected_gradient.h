// Each step's right gradient, and how far from it rounding can take a sound trainer.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/checks/reference/replay.h"

namespace rankcheck {

/// How far one tensor is from where it should be.
struct Miss {
  std::string tensor;  ///< Empty for no miss at all.
  double error = 0;
  double tolerance = 0;

  [[nodiscard]] bool is_excessive() const { return !(error <= tolerance); }
  /// Compares by the share of its tolerance that each error uses.
  [[nodiscard]] bool is_worse_than(const Miss& other) const;
};

struct ExpectedGradient {
  int step = 0;
  NamedValues gradient;                           ///< Clipped, if the job clips.
  std::map<std::string, double> rounding_errors;  ///< The replay's, by tensor.
  double rounding_factor = 1;                     ///< `fit_factor` of the replay.
  /// The floor under every tensor's tolerance. Some true gradients are zero, and a small tensor or
  /// a single step can round well by luck.
  double noise = 0;

  /// How far rounding can take this tensor.
  [[nodiscard]] double tolerance_of(const std::string& name) const;

  /// The tensor of `observed` that is worst off around `factor * target`. An absent one is zeros.
  [[nodiscard]] Miss worst_miss(const NamedValues& observed, const NamedValues& target,
                                double factor = 1) const;
};

/// For each replayed step that was not skipped.
std::vector<ExpectedGradient> expect_gradients(const Replay& replay, const Job& job);

NamedValues consumed_gradient(const Step& step);

NamedValues clipped(NamedValues gradient, const Job& job);

/// The factor that brings `expected` closest to `observed`.
double fit_factor(const NamedValues& observed, const NamedValues& expected);

}  // namespace rankcheck
