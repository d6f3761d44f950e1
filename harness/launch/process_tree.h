// A program with every process that it starts: a rank server, a judge or a watched command.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/support/caretaker.h"
#include "harness/support/errors.h"

namespace rankcheck {

using Variables = std::map<std::string, std::string>;

Variables current_environment();

class CannotStart : public HarnessError {
 public:
  using HarnessError::HarnessError;
};

/// The program runs under a keeper, which adopts its orphans, keeps its log short, and kills them
/// all when this object or this process goes. Ctrl-C reaches the command alone.
class ProcessTree {
 public:
  /// The program is found as a shell would find it, and gets no input. `environment` is all of it.
  /// An open `channel` becomes its `Channel::kInherited`. Throws CannotStart.
  ProcessTree(const std::vector<std::string>& argv, const Variables& environment,
              const fs::path& log, const Descriptor& channel = {});

  [[nodiscard]] pid_t program() const { return program_; }

  /// Readable when `take_status` has something.
  [[nodiscard]] int descriptor() const { return keeper_->socket().get(); }

  /// The program's wait status, once, when it has ended. Does not wait.
  std::optional<int> take_status();

  /// Returns when no process is left.
  void kill();

 private:
  std::optional<Caretaker> keeper_;
  pid_t program_ = 0;
  bool has_status_to_come_ = true;
};

}  // namespace rankcheck
