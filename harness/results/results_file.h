// results.json, written and read. docs/files.md describes each key.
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

/// Throws UsageError at once for a device, for a file beyond the size limit, and for a large one
/// that does not name rankcheck near its start or its end, such as a checkpoint or a data set.
void refuse_unlikely_results(const fs::path& file);

/// `find_results_files`, with that check on each before any is read. It also refuses UTF-16.
std::vector<fs::path> find_earlier_results(const fs::path& path);

}  // namespace rankcheck
