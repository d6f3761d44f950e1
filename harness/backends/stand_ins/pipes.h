// Bytes from one process to another. On one machine they go through a ring in shared memory, and a
// local socket only hands that over and wakes a sleeper. Between machines they go over TCP.
#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace rankcheck::stand_ins {

struct Endpoint {
  socklen_t length = 0;
  std::array<char, 28> socket = {};
};

/// One end of it. No call waits.
class Pipe {
 public:
  explicit Pipe(int socket) : socket_(socket) {}
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  virtual ~Pipe();

  /// Returns how many bytes it has moved, or nothing once the other process has gone. So does
  /// `read`.
  virtual std::optional<std::size_t> write(std::span<const char> bytes);
  virtual std::optional<std::size_t> read(std::span<char> bytes);

  [[nodiscard]] pollfd when_readable() const { return {socket_, POLLIN, 0}; }
  [[nodiscard]] virtual pollfd when_writable() const { return {socket_, POLLOUT, 0}; }
  /// While the reader keeps calling `read`, `when_readable` need not tell of new bytes.
  virtual void set_spinning(bool /*is_spinning*/) {}

 protected:
  [[nodiscard]] int socket() const { return socket_; }

 private:
  int socket_;
};

class Listener {
 public:
  /// On loopback, it takes no port. Nothing if it cannot listen there.
  static std::optional<Listener> open(const std::string& host);

  /// The reading end of the next new pipe, or null.
  [[nodiscard]] std::unique_ptr<Pipe> accept() const;

  int socket = -1;  ///< It stays open until the process ends.
  Endpoint endpoint;
};

/// The writing end, or null if nothing listens there.
std::unique_ptr<Pipe> connect_to(const Endpoint& endpoint);

}  // namespace rankcheck::stand_ins
