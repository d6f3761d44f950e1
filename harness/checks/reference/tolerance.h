// Distances, and how much of one rounding can explain. docs/verdicts.md gives the reasoning.
#pragma once

#include <rankcheck/job.h>

#include <span>

#include "harness/checks/reference/oracle.h"

namespace rankcheck {

/// A sound trainer rounds in another order than the oracle's replay does, so its error is of the
/// replay's size but not the same. It may be this many times larger.
inline constexpr double kMargin = 4;

/// The largest relative error of one rounding in the job's arithmetic.
double unit_roundoff(Precision precision);

double dot(std::span<const double> a, std::span<const double> b);
double norm(std::span<const double> values);
double norm(const NamedValues& tensors);

/// The norm of `observed - factor * expected`. Infinite if the sizes differ.
double distance(std::span<const double> observed, std::span<const double> expected,
                double factor = 1);

/// The same over all the tensors of `expected`. One that `observed` lacks is zeros.
double distance(const NamedValues& observed, const NamedValues& expected);

double root_mean_square(std::span<const double> values);

bool all_finite(std::span<const double> values);
bool all_finite(const NamedValues& tensors);

void multiply(NamedValues& tensors, double factor);

/// False for a NaN, which a plain `error > tolerance` would let pass.
inline bool within(double error, double tolerance) {
  return error <= tolerance && -error <= tolerance;
}

}  // namespace rankcheck
