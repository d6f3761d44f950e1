// TCP sockets over IPv4.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "harness/support/files.h"

namespace rankcheck {

inline constexpr const char* kLoopback = "127.0.0.1";

inline bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1" || address == "localhost";
}

/// Listens on `address` alone. Port 0 picks a free one.
Descriptor listen_on(const std::string& address, int port = 0);

/// Holds a free port on loopback for a store that takes seconds to open, lest it go to another
/// process meanwhile. The store may bind it too, since both allow that and this one never listens.
Descriptor reserve_port();

int port_of(const Descriptor& socket);

/// The kernel closes it within half a minute of the other machine's loss, even if it is idle.
struct Connection {
  Descriptor socket;
  std::string local_address;
};

std::optional<Connection> accept_from(const Descriptor& listener, std::chrono::milliseconds limit);

/// One attempt, of a few seconds at most. Throws HarnessError if `host` has no IPv4 address.
std::optional<Connection> connect_to(const std::string& host, int port);

}  // namespace rankcheck
