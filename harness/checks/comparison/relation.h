// What every relation between two runs gives, and the findings that they share.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "harness/checks/comparison/rounding.h"
#include "harness/findings/findings.h"

namespace rankcheck::compare {

struct Answer {
  Findings findings = {};
  std::vector<Finding> doubts = {};  ///< These count only if other weights give them too.
  std::vector<std::string> notes = {};
  std::optional<ErrorMap> errors = {};

  void add(Finding finding, bool is_certain);
};

/// A run, the one that it is to agree with, and that one again with its weights nudged.
class Trio {
 public:
  Trio(const Recordings& observed, const Recordings& expected, const Recordings& nudged);

  [[nodiscard]] const Recordings& observed() const { return observed_; }
  [[nodiscard]] const Recordings& expected() const { return expected_; }
  [[nodiscard]] const Recordings& nudged() const { return nudged_; }
  [[nodiscard]] const Rounding& rounding(Quantity quantity) const { return rounding_.at(quantity); }
  [[nodiscard]] const std::vector<Difference>& differences(Quantity quantity) const {
    return differences_.at(quantity);
  }

 private:
  const Recordings& observed_;
  const Recordings& expected_;
  const Recordings& nudged_;
  std::map<Quantity, Rounding> rounding_;
  std::map<Quantity, std::vector<Difference>> differences_;
};

/// Says `what` of the tensor, as in "'s gradient differs", with the figures. It has no cause yet.
Finding finding_for(const Excess& excess, Check check, std::string kind, std::string_view what);

/// `gradient/scaled`, `missing`, `non-finite` or `wrong`. `other` is as "one rank's".
Finding gradient_finding(const Excess& excess, std::string_view other, int ranks);

/// The norms before clipping, which hides a factor. Nothing unless all steps have the same one.
std::optional<Excess> clipped_factor(const Trio& runs, std::span<const Difference> gradients);

/// Judges only the updates that both runs made with the same learning rate.
std::optional<Excess> update_excess(const Trio& runs);

/// How many steps had the inputs that they were to be given, and how many did not.
struct Alignment {
  explicit Alignment(std::span<const Difference> all);

  [[nodiscard]] bool suffices() const;

  int aligned = 0;
  int left_out = 0;
};

/// Each error as a multiple of what is allowed, for the report.
ErrorMap map_errors(std::span<const Difference> all, const Rounding& rounding);

/// Tells what was turned off, and what size of error would have shown.
void note_conditions(const Trio& runs, const Rounding& rounding, Answer& answer);

/// Such as "a, b and 3 more".
std::string name_some(std::span<const std::string> names);

}  // namespace rankcheck::compare
