// What `--known` may name, and the file that `--write-known` starts.
#pragma once

#include <string>
#include <vector>

#include "harness/catalog/scenario.h"
#include "harness/results/known.h"
#include "harness/support/files.h"

namespace rankcheck {

struct KnownChoice {
  std::vector<KnownDeviation> entries;
  /// The options that choose it again, from any folder.
  std::vector<std::string> options;
};

/// `name` is a file, or a built-in trainer that comes with one. Throws UsageError if it is neither.
fs::path find_known_file(const std::string& name);

/// Reads that file. Warns of an entry whose scenario is neither in the catalog nor `selected`.
KnownChoice choose_known(const std::string& name, const std::vector<Scenario>& selected);

/// Throws UsageError if `file` exists or cannot be made, which is better known before the run.
void check_new_known_file(const fs::path& file);

/// Never replaces a file.
void write_known_file(const fs::path& file, const std::vector<CaseResult>& cases);

}  // namespace rankcheck
