// results.json, written and read. docs/results.md describes each key.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/results/results.h"
#include "harness/support/files.h"

namespace rankcheck {

inline constexpr const char* kResultsFile = "results.json";

/// How that of every version starts, by which rankcheck knows a file of its own.
inline constexpr std::string_view kResultsJsonStart = "{\n  \"tool\": \"rankcheck\",";

/// Each key of the run and of a case has one line, which keeps the file small and its diffs
/// readable. <rankcheck/gtest.h> relies on it to find a verdict.
std::string results_json(const Results& results);

/// `path` is the file, or a folder that holds results.json. Throws UsageError.
Results read_results(const fs::path& path);

/// The same file or, for a folder without one, those of the folders in it, as CI systems lay out
/// shards. Throws UsageError if there is none.
std::vector<fs::path> find_results_files(const fs::path& path);

}  // namespace rankcheck
