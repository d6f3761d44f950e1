// What `--known` may name, and the file that `--write-known` starts.
#pragma once

#include <string>
#include <vector>

#include "harness/catalog/scenario.h"
#include "harness/commands/options.h"

namespace rankcheck {

/// `name` is a file, or a built-in trainer that comes with one. Throws UsageError if it is neither.
fs::path find_known_file(const std::string& name);

/// Reads that file into `options.known`, unless that is done. Warns of an entry whose scenario is
/// neither in the catalog nor `selected`.
void read_known_option(SharedOptions& options, const std::vector<Scenario>& selected);

/// Throws UsageError if `file` exists or cannot be made, which is better known before the run.
void check_new_known_file(const fs::path& file);

/// Never replaces a file.
void write_known_file(const fs::path& file, const std::vector<CaseResult>& cases);

}  // namespace rankcheck
