// A process that outlives the command to clean up after it, even after SIGKILL.
#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

#include "harness/support/files.h"

namespace rankcheck {

/// A fork of this process in a session of its own, which no signal to the command's group or by
/// the command's name reaches. The two share a socket, whose closing tells it to finish.
class Daemon {
 public:
  /// The fork calls `work` with its end of the socket, and exits when that returns. Of the
  /// descriptors that an exec would close, it keeps only `kept`.
  Daemon(const char* name, std::vector<int> kept,
         const std::function<void(const Descriptor&)>& work);
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon() { dismiss(); }

  /// It keeps the bounds of messages.
  [[nodiscard]] const Descriptor& socket() const { return socket_; }

  /// Returns when it has finished.
  void dismiss();

 private:
  Descriptor socket_;
  pid_t owner_;
  pid_t pid_ = 0;
};

}  // namespace rankcheck
