#include "harness/launch/child.h"

#include <sys/socket.h>

#include <array>

#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// From the closing of its channel. An interpreter takes a while to shut down.
constexpr std::chrono::seconds kExitGrace{5};
constexpr int kLogLines = 15;

/// With these, OpenMP binds a server to one core, and so all the ranks that it forks. LLVM's aborts
/// after a fork if KMP_AFFINITY is "disabled".
constexpr std::array kPinningVariables = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                                          "KMP_AFFINITY"};

}  // namespace

Child::Child(std::string role, Process process) : role_(std::move(role)) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("cannot create a socket");
  }
  const Descriptor theirs(ends[1]);
  channel_.emplace(Descriptor(ends[0]), role_);
  process.environment["TMPDIR"] = temporary_.path();
  for (const char* name : kPinningVariables) process.environment.erase(name);
  tree_.emplace(process, log_, theirs);
}

void Child::throw_gone(const ChannelClosed& cause) {
  wait_for_input(std::array{tree_->descriptor()}, kExitGrace);
  const std::optional<int> status = tree_->take_status();
  tree_->kill();
  std::string message = status ? role_ + " " + describe_status(*status) : cause.what();
  if (const std::string output = last_lines(log_, kLogLines); !output.empty()) {
    message += ":\n" + output;
  }
  throw ChannelClosed(message);
}

void Child::send(const Json& message) try {
  channel_->send(message);
} catch (const ChannelClosed& cause) {
  throw_gone(cause);
}

std::optional<Json> Child::try_receive() try {
  return channel_->try_receive();
} catch (const ChannelClosed& cause) {
  throw_gone(cause);
}

Json Child::receive(Seconds limit) try {
  return channel_->receive(limit);
} catch (const ChannelClosed& cause) {
  throw_gone(cause);
}

}  // namespace rankcheck
