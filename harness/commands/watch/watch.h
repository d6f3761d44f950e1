// `rankcheck watch`: runs a user's script once for each case, and records its verdict.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/commands/options.h"

namespace rankcheck::watch {

struct WatchOptions : SharedOptions {
  std::vector<std::string> command;
  std::optional<std::string> python;
  std::optional<int> steps;
  std::set<std::string> ignored;  ///< Such as "data" or "data/same-order".
};

/// Returns the exit status.
int watch_script(WatchOptions options);

}  // namespace rankcheck::watch
