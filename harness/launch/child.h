// A helper process of the command: a rank server or a judge.
#pragma once

#include <string>

#include "harness/launch/channel.h"
#include "harness/launch/process.h"

namespace rankcheck {

/// It is killed, with all that it started, when this object or the command goes. What they left in
/// their TMPDIR goes too.
class Child {
 public:
  /// `role` names it in errors.
  Child(std::string role, Process process);

  [[nodiscard]] int descriptor() const { return channel_->descriptor(); }

  /// As Channel's, but a child that has gone is reported with its status and its last output.
  void send(const Json& message);
  std::optional<Json> try_receive();
  Json receive(Seconds limit);

 private:
  [[noreturn]] void throw_gone(const ChannelClosed& cause);

  std::string role_;
  TemporaryFolder temporary_;
  TemporaryFolder logs_;
  fs::path log_ = logs_.path() / "log";
  std::optional<Channel> channel_;
  std::optional<ProcessTree> tree_;
};

}  // namespace rankcheck
