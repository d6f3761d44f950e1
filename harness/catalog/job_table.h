// A scenario's [job] table, and the variants that are laid over it.
#pragma once

#include <rankcheck/job.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "harness/catalog/matrix.h"
#include "harness/catalog/toml_value.h"
#include "harness/job/disruption.h"

namespace rankcheck {

/// A job that lacks its point of the matrix. It remembers where each key was set, because options
/// may bring a rank count at which a value is impossible.
class JobTable {
 public:
  /// The default job. A conflict in keys that no table sets is blamed on `file`.
  explicit JobTable(const KeyPlace& file) : places_{{"", file}} {}

  /// Overrides the keys that `table` has.
  void read(const TomlValue& table);

  /// The keys as read, at the default point.
  [[nodiscard]] const Job& settings() const { return job_; }

  /// It is in the table, but is no part of the job: a trainer is not told of it.
  [[nodiscard]] const std::optional<Disruption>& disruption() const { return disruption_; }

  /// Throws UsageError if the job cannot be done at that rank count.
  [[nodiscard]] Job at(const Point& point, std::uint64_t seed) const;

 private:
  Job job_;
  std::optional<Disruption> disruption_;
  std::map<std::string, KeyPlace> places_;  ///< By key: "", "model", "model.rare_branch".
};

}  // namespace rankcheck
