// The processes that import torch once for all runs of a case. python/rankcheck/_watch/forks/ has
// the design. A run's Python process asks for one by a file, which says how to start it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "harness/launch/process.h"

namespace rankcheck::compare {

/// If it is "0", every run starts afresh.
inline constexpr const char* kForkVariable = "RANKCHECK_FORK";

class ForkServers {
 public:
  /// For `ScriptSpec::forks`. Nothing if the user has turned them off.
  [[nodiscard]] std::optional<std::string> folder() const;

  /// Starts those that have been asked for. It does not wait.
  void start_wanted();

  /// Returns when no process is left that was forked for a run, or that such a one has started.
  void kill_forks();

 private:
  TemporaryFolder folder_;
  /// By the file that asked. There is no tree for one that could not be started.
  std::map<fs::path, std::optional<ProcessTree>> servers_;
};

}  // namespace rankcheck::compare
