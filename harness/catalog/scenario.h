// A real failure's story, a job, the axes to cross, and the faults that it must catch.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/catalog/job_table.h"
#include "harness/catalog/matrix.h"
#include "harness/findings/finding.h"
#include "harness/support/files.h"

namespace rankcheck {

/// A finding that a fault must give: one `shows` table.
struct Expectation {
  Matrix where = {};
  Check check = Check::completion;
  std::string kind = {};
  /// Exactly the ranks with this finding, of those that the case has.
  std::optional<RankSet> on_ranks = {};
  /// For a crash: in the message or the detail of each.
  std::optional<std::string> error = {};
  bool needs_distinct_devices = false;
};

struct FaultSpec {
  std::string name;
  std::string summary;
  std::string fix;
  std::string source;  ///< If it has another than its scenario.
  std::vector<Expectation> shows;
  std::vector<Matrix> hides;

  /// What the faulty trainer must give at `point`: these findings, or, if there are none, a pass.
  /// Nothing where the scenario does not say, or, beyond its own matrix, says both.
  [[nodiscard]] std::optional<std::vector<Expectation>> expected_at(const Point& point) const;
};

struct Scenario {
  std::string name;    ///< The file's stem.
  std::string family;  ///< Its folder's name.
  fs::path file;       ///< Absolute.
  bool built_in = false;

  std::string summary;
  std::string source;
  std::string story;
  Job job;                               ///< The [job] table, before any variant.
  std::optional<Disruption> disruption;  ///< Likewise.
  std::map<std::string, JobTable> jobs;  ///< By variant; under "" if there are none.
  Matrix matrix;
  std::vector<FaultSpec> faults;

  /// Throws UsageError if the job cannot be done at the point's rank count.
  [[nodiscard]] Job job_at(const Point& point, std::uint64_t seed) const {
    return jobs.at(point.variant).at(point, seed);
  }
  [[nodiscard]] const std::optional<Disruption>& disruption_at(const Point& point) const {
    return jobs.at(point.variant).disruption();
  }
  [[nodiscard]] bool has_variants() const { return !jobs.contains(""); }
  [[nodiscard]] const FaultSpec* find_fault(std::string_view fault) const;
};

}  // namespace rankcheck
