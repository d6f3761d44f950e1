// A program with every process that it starts: a rank server, a judge, a watched command or a
// build.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/support/daemon.h"
#include "harness/support/errors.h"

namespace rankcheck {

using Variables = std::map<std::string, std::string>;

Variables current_environment();

class CannotStart : public HarnessError {
 public:
  using HarnessError::HarnessError;
};

/// The program runs under a subreaper, which adopts its orphans, keeps its log short, and kills
/// them all when this object or this process goes. Ctrl-C reaches the command alone.
class ProcessTree {
 public:
  /// The program is found as a shell would find it, and gets no input. `environment` is all of it.
  /// An open `channel` becomes its `Channel::kInherited`. Throws CannotStart.
  ProcessTree(const std::vector<std::string>& argv, const Variables& environment,
              const fs::path& log, const Descriptor& channel = {});

  /// For a program that is started in another way. The subreaper has the descriptors `kept` and
  /// calls `start`, which returns the program's id, or -1 with `errno` set.
  ProcessTree(const std::string& name, const std::function<pid_t()>& start,
              const std::vector<int>& kept);

  [[nodiscard]] pid_t program() const { return program_; }

  /// Readable when `take_status` has something.
  [[nodiscard]] int descriptor() const { return subreaper_->socket().get(); }

  /// The program's wait status, once, when it has ended. Does not wait.
  std::optional<int> take_status();

  /// Returns when no process is left.
  void kill();

 private:
  void start_subreaper(const std::string& name, const std::function<pid_t()>& start,
                       std::vector<int> kept, const std::optional<fs::path>& log);

  std::optional<Daemon> subreaper_;
  pid_t program_ = 0;
  bool has_status_to_come_ = true;
};

}  // namespace rankcheck
