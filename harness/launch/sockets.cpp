#include "harness/launch/sockets.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "harness/support/errors.h"

namespace rankcheck {
namespace {

constexpr int kProbePeriodSeconds = 2;
constexpr int kUnacknowledgedLimitMilliseconds = 15'000;
constexpr timeval kConnectLimit{.tv_sec = 3, .tv_usec = 0};

template <class Value>
void set_option(const Descriptor& socket, int level, int name, const Value& value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

sockaddr_in resolve(const std::string& host, int port) {
  addrinfo hints = {};
  hints.ai_family = AF_INET;
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    throw HarnessError(fmt::format("no IPv4 address for {}: {}", host, ::gai_strerror(error)));
  }
  sockaddr_in address = {};
  std::memcpy(&address, found->ai_addr, sizeof address);
  ::freeaddrinfo(found);
  address.sin_port = htons(port);
  return address;
}

Descriptor new_socket() { return Descriptor(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

bool bind_to(const Descriptor& socket, const std::string& address, int port) {
  const sockaddr_in local = resolve(address, port);
  return ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&local), sizeof local) == 0;
}

sockaddr_in local_end(const Descriptor& socket) {
  sockaddr_in local = {};
  socklen_t size = sizeof local;
  if (::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&local), &size) != 0) {
    throw_errno("cannot find a socket's address");
  }
  return local;
}

Connection established(Descriptor socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, kProbePeriodSeconds);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, kProbePeriodSeconds);
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, kUnacknowledgedLimitMilliseconds);
  const sockaddr_in local = local_end(socket);
  std::array<char, INET_ADDRSTRLEN> text{};
  ::inet_ntop(AF_INET, &local.sin_addr, text.data(), text.size());
  return {std::move(socket), text.data()};
}

}  // namespace

Descriptor listen_on(const std::string& address, int port) {
  Descriptor socket = new_socket();
  // A given port may have been the last run's, whose connections linger.
  if (port != 0) set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (!bind_to(socket, address, port) || ::listen(socket.get(), SOMAXCONN) != 0) {
    throw_errno(fmt::format("cannot listen on {}:{}", address, port));
  }
  return socket;
}

Descriptor reserve_port() {
  Descriptor socket = new_socket();
  if (!bind_to(socket, kLoopback, 0)) throw_errno("cannot reserve a port");
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  return socket;
}

int port_of(const Descriptor& socket) { return ntohs(local_end(socket).sin_port); }

std::optional<Connection> accept_from(const Descriptor& listener, std::chrono::milliseconds limit) {
  pollfd watched{.fd = listener.get(), .events = POLLIN, .revents = 0};
  if (::poll(&watched, 1, static_cast<int>(limit.count())) <= 0) return std::nullopt;
  Descriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket.is_open()) return std::nullopt;
  return established(std::move(socket));
}

std::optional<Connection> connect_to(const std::string& host, int port) {
  const sockaddr_in remote = resolve(host, port);
  Descriptor socket = new_socket();
  set_option(socket, SOL_SOCKET, SO_SNDTIMEO, kConnectLimit);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&remote), sizeof remote) != 0) {
    return std::nullopt;
  }
  return established(std::move(socket));
}

}  // namespace rankcheck
