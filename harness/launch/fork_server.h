// The inside of a rank server: forks the ranks that the command asks for, and reports their ends.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>

#include "harness/launch/channel.h"
#include "harness/launch/protocol.h"
#include "harness/trace/case_folder.h"

namespace rankcheck {

/// What a newly forked rank knows. Its output already goes to its log, and its working folder is
/// the launch's.
struct ForkedRank {
  LaunchSpec spec;
  Place place;
  Descriptor store_listener;  ///< Open on rank 0, which serves the store.
  Descriptor done_pipe;

  [[nodiscard]] fs::path folder() const { return spec.folder(); }

  /// Says that the trainer has returned or thrown, and waits to be killed. Exiting would close
  /// the rank's connections, and its peers would then fail too, through no fault of theirs. So
  /// it exits only if it has thrown and errors are to spread.
  [[noreturn]] void linger(Ending ending) const;
};

/// Returns a rank in each child. In the server it returns nothing, once the command has gone and
/// the ranks are dead. `fork` is a parameter because an interpreter must do its own forking.
std::optional<ForkedRank> serve_forks(Channel channel, const std::function<pid_t()>& fork);

}  // namespace rankcheck
