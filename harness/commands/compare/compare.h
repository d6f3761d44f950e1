// `rankcheck compare`: holds a user's script against other runs of itself.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/commands/watch/watch.h"

namespace rankcheck::compare {

inline constexpr int kDefaultSteps = 10;

/// With none of the relations named, the ranks are held against one rank of the same command.
struct CompareOptions : watch::WatchOptions {
  std::optional<std::string> against;  ///< A command line, as are the next but one.
  std::optional<std::string> against_commit;
  std::optional<std::string> resume_with;
  bool resume = false;
  std::vector<std::pair<std::string, int>> sharded;  ///< Patterns of names, each with its axis.
};

/// Returns the exit status.
int compare_script(CompareOptions options);

}  // namespace rankcheck::compare
