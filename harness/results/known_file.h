// Files of known deviations. docs/files.md describes them.
#pragma once

#include <string>
#include <vector>

#include "harness/catalog/scenario.h"
#include "harness/results/known.h"
#include "harness/support/files.h"

namespace rankcheck {

inline constexpr int kKnownFormat = 1;
/// A reason that `read_known` refuses.
inline constexpr std::string_view kReasonToFillIn = "TODO: say why this is acceptable";

/// Throws UsageError. An entry's variants are held against `scenarios`. It may name a scenario
/// that is not among them, since the user's own files are not part of every run.
std::vector<KnownDeviation> read_known(const fs::path& file,
                                       const std::vector<Scenario>& scenarios);

}  // namespace rankcheck
