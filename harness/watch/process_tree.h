// A command of the user's, with every process that it starts.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "harness/launch/child.h"

namespace rankcheck::watch {

/// The command runs under a keeper, which adopts its orphans and kills them all when this object
/// or this process goes. A process group would not do: torchrun's workers leave theirs.
class ProcessTree {
 public:
  /// `environment` is all of it. Throws UsageError if there is no such program.
  ProcessTree(const std::vector<std::string>& argv, const Variables& environment,
              const fs::path& log);
  ProcessTree(const ProcessTree&) = delete;
  ProcessTree& operator=(const ProcessTree&) = delete;
  ~ProcessTree() { kill(); }

  /// The command's wait status, once, when it has ended.
  std::optional<int> take_status();

  /// Returns when no process is left.
  void kill();

 private:
  Descriptor socket_;
  pid_t keeper_ = 0;
};

/// A zombie is not.
bool is_alive(pid_t pid);

}  // namespace rankcheck::watch
