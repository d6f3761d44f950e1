// How much of a difference between two runs rounding can explain.
//
// It is measured, and not derived: the reference runs a second time with each weight moved by a few
// roundings, and what that does to a tensor is its noise. A difference may be some times that.
//
// Rounding can also flip a ReLU or a top-k, which moves one step's gradient by far more. So an
// excess is certain only if most steps have it. One that stands alone must also exceed the noisiest
// step, and is then in doubt until it comes again from other weights.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/checks/comparison/differences.h"

namespace rankcheck::compare {

inline constexpr int kFewestStepsForCertainty = 3;

struct Excess {
  Difference difference;
  double allowed = 0;
  bool is_certain = false;
  int tensors = 1;  ///< How many have one at that step.
};

/// The unit roundoff of the coarsest dtype in either run, and at least that of fp32.
double roundoff_of(const Recordings& first, const Recordings& second);

/// By how much of itself each weight is to be moved.
inline double nudge_for(double roundoff) { return 4 * roundoff; }

class Rounding {
 public:
  /// `noise` is between the reference and its nudged twin.
  Rounding(std::span<const Difference> noise, double roundoff);

  [[nodiscard]] double allowed(const Difference& difference) const;

  /// The relative error that would show in half of the tensors.
  [[nodiscard]] double usual_tolerance() const;
  /// The noise is far beyond the dtype's, so the script does not repeat itself.
  [[nodiscard]] bool is_erratic() const;
  [[nodiscard]] bool is_coarse() const;  ///< The run computes in 16 bits.

  /// The largest at the first step that has any, among the aligned steps.
  [[nodiscard]] std::optional<Excess> first_excess(std::span<const Difference> all) const;

  /// A factor that all tensors share stands out of noise that hides it in any one of them.
  [[nodiscard]] double smallest_common_factor() const { return usual_noise_ + roundoff_; }
  [[nodiscard]] std::optional<Excess> common_factor(std::span<const Difference> all) const;

 private:
  struct Noise {
    double absolute = 0;
    double relative = 0;
  };

  [[nodiscard]] double margin() const;
  [[nodiscard]] double bound(const std::map<std::string, Noise>& noise,
                             const Difference& difference) const;

  double roundoff_;
  std::map<std::string, Noise> median_;  ///< Over the steps, by tensor.
  std::map<std::string, Noise> worst_;
  double usual_noise_ = 0;
};

}  // namespace rankcheck::compare
