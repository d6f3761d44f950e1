// `rankcheck report`: finds the results, and becomes the Python program in reports/ that renders
// them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/support/files.h"

namespace rankcheck {

struct ReportOptions {
  std::vector<std::string> results;
  std::vector<std::string> earlier;  ///< Those of --compare.
  std::optional<fs::path> out;
};

/// Returns the exit status only if the renderer does not start.
int render_report(const ReportOptions& options);

}  // namespace rankcheck
