// The earlier run that `--baseline` names. docs/gating.md has the rules.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/results/known.h"
#include "harness/results/results.h"
#include "harness/support/files.h"

namespace rankcheck {

/// With no paths it accepts nothing, and compares nothing.
///
/// A baseline may be the very results.json that the run replaces. It then stays in force, as a copy
/// beside that file, until a run passes: otherwise a new failure would pass at the second try.
class Baseline {
 public:
  /// Throws UsageError unless all are whole runs of `command`, with no case twice. Under `run`, a
  /// fault is a change to the trainer, so its cases are matched whichever `fault` this run has.
  Baseline(const std::vector<fs::path>& paths, const std::string& command, const fs::path& out,
           std::optional<std::string> fault = {});

  /// Makes that copy. The run must hold `out` by now.
  void set_aside() const;

  /// Removes the copy if `results` are the next baseline: they have `passed` against it or, in a
  /// run that does not use it, have every one of its cases.
  void release(const Results& results, bool passed) const;

  /// Makes known each kind of finding that the case had before.
  void accept(CaseResult& result, const std::vector<KnownDeviation>& known = {}) const;

  /// Fills `results.baseline`, and adds a shortfall if a case is no longer run that is not among
  /// the `deselected`, if the baseline lacks a shard that could have had such a case, or if the
  /// reference trainer ran in place of the baseline's own.
  void compare(Results& results, const std::set<std::string>& deselected) const;

 private:
  void add(const fs::path& file, const std::string& command);

  std::optional<std::string> fault_;
  fs::path copy_;
  std::optional<fs::path> replaced_;  ///< The file that this run overwrites, or its earlier copy.
  std::vector<std::string> files_;
  std::vector<Shard> shards_;  ///< Of those files that are one.
  Results before_;
  std::map<std::string, std::size_t> index_;  ///< Into its cases, by id.
};

}  // namespace rankcheck
