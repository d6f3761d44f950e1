// The findings that a bisection follows, and what a run says of them. Pure functions.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/results/results.h"

namespace rankcheck::bisect {

/// A finding of the bad end, known again by its case, check and kind.
struct Symptom {
  std::string case_id;
  Finding finding;
  /// What else its case had at the two ends, and so is known not to hide it.
  std::vector<Finding> company = {};

  [[nodiscard]] std::string name() const { return check_and_kind(finding.check, finding.kind); }
  [[nodiscard]] bool matches(const Finding& other) const;
  bool operator==(const Symptom& other) const {
    return case_id == other.case_id && name() == other.name();
  }
};

using Symptoms = std::vector<Symptom>;

/// One for each case, check and kind among the findings that are not known deviations.
Symptoms symptoms_of(const Results& bad);

/// Such as "gradient/scaled, loss/wrong in 3 cases".
std::string describe(const Symptoms& symptoms);

enum class Mark : std::uint8_t { good, bad, skip };

/// What one run says of some symptoms.
struct Reading {
  Symptoms shown;
  Symptoms absent;  ///< Their checks had the evidence, and did not find them.
  Symptoms hidden;  ///< Neither.
  std::string why_hidden;

  /// Good if any is absent, since an unrelated failure may well have the others. Bad if, besides,
  /// some case has all of its own.
  [[nodiscard]] Mark mark() const;
};

Reading read_symptoms(const Symptoms& symptoms, const Results& results);

/// As `read_symptoms`, but another kind of finding from the same check does not hide a symptom: it
/// is an older failure, and joins the symptom's company.
Reading read_good_end(Symptoms symptoms, const Results& good);

}  // namespace rankcheck::bisect
