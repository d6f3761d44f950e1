#include "harness/backends/stand_ins/pipes.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>

namespace rankcheck::stand_ins {
namespace {

bool must_wait() { return errno == EAGAIN || errno == EINTR; }

struct Ring {
  static constexpr std::size_t kBytes = 1 << 20;

  alignas(64) std::atomic<std::uint64_t> written;  ///< In all, as is `taken`.
  std::atomic<bool> writer_needs_room;
  alignas(64) std::atomic<std::uint64_t> taken;
  std::atomic<bool> reader_spins;
  alignas(64) std::array<char, kBytes> bytes;
};

/// One byte, with a descriptor attached.
struct Handover {
  Handover() = default;
  Handover(const Handover&) = delete;
  Handover& operator=(const Handover&) = delete;

  char byte = 0;
  iovec part{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> attached{};
  msghdr message{nullptr, 0, &part, 1, attached.data(), attached.size(), 0};
};

/// A byte on its socket means "look at the ring".
class SharedPipe final : public Pipe {
 public:
  using Pipe::Pipe;
  ~SharedPipe() override {
    if (ring_ != nullptr) ::munmap(ring_, sizeof(Ring));
  }

  bool offer_ring() {
    const int file = ::memfd_create("rankcheck", MFD_CLOEXEC);
    Handover handover;
    cmsghdr* const header = CMSG_FIRSTHDR(&handover.message);
    *header = {
        .cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), &file, sizeof file);
    const bool is_sent = ::ftruncate(file, sizeof(Ring)) == 0 &&
                         ::sendmsg(socket(), &handover.message, MSG_NOSIGNAL) == 1;
    return map_and_close(file) && is_sent;
  }

  std::optional<std::size_t> write(std::span<const char> bytes) override {
    if (room() == 0) {
      if (!hear_bells()) return std::nullopt;
      ring_->writer_needs_room = true;
    }
    const std::size_t at = ring_->written % Ring::kBytes;
    const std::size_t count = std::min({bytes.size(), room(), Ring::kBytes - at});
    std::memcpy(&ring_->bytes.at(at), bytes.data(), count);
    ring_->written += count;
    if (count > 0 && !ring_->reader_spins) ring_bell();
    return count;
  }

  std::optional<std::size_t> read(std::span<char> bytes) override {
    if (ring_ == nullptr && !accept_ring()) return std::nullopt;
    if (ring_ == nullptr) return 0;
    if (unread() == 0 && !hear_bells() && unread() == 0) return std::nullopt;
    const std::size_t at = ring_->taken % Ring::kBytes;
    const std::size_t count = std::min({bytes.size(), unread(), Ring::kBytes - at});
    std::memcpy(bytes.data(), &ring_->bytes.at(at), count);
    ring_->taken += count;
    if (count > 0 && ring_->writer_needs_room.exchange(false)) ring_bell();
    return count;
  }

  [[nodiscard]] pollfd when_writable() const override { return when_readable(); }

  void set_spinning(bool is_spinning) override {
    if (ring_ != nullptr) ring_->reader_spins = is_spinning;
  }

 private:
  [[nodiscard]] std::size_t unread() const { return ring_->written - ring_->taken; }
  [[nodiscard]] std::size_t room() const { return Ring::kBytes - unread(); }

  bool map_and_close(int file) {
    void* const data = ::mmap(nullptr, sizeof(Ring), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    ::close(file);
    if (data != MAP_FAILED) ring_ = static_cast<Ring*>(data);
    return ring_ != nullptr;
  }

  /// Returns false if it will never come.
  bool accept_ring() {
    Handover handover;
    const ssize_t count = ::recvmsg(socket(), &handover.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count <= 0) return count < 0 && must_wait();
    const cmsghdr* const header = CMSG_FIRSTHDR(&handover.message);
    int file = -1;
    if (header != nullptr) std::memcpy(&file, CMSG_DATA(header), sizeof file);
    return map_and_close(file);
  }

  void ring_bell() { Pipe::write(std::array{'\0'}); }

  /// Returns false once the other process has gone.
  bool hear_bells() {
    std::array<char, 256> bells{};
    return Pipe::read(bells).has_value();
  }

  Ring* ring_ = nullptr;
};

sockaddr_storage address_of(const Endpoint& endpoint) {
  sockaddr_storage address{};
  std::memcpy(&address, endpoint.socket.data(), endpoint.socket.size());
  return address;
}

std::optional<Listener> listen_at(const sockaddr* address, socklen_t length) {
  Listener own{::socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
               {.length = sizeof(Endpoint::socket)}};
  auto* const bound = reinterpret_cast<sockaddr*>(own.endpoint.socket.data());
  if (::bind(own.socket, address, length) == 0 && ::listen(own.socket, SOMAXCONN) == 0 &&
      ::getsockname(own.socket, bound, &own.endpoint.length) == 0) {
    return own;
  }
  ::close(own.socket);
  return std::nullopt;
}

bool is_same_user(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == ::geteuid();
}

}  // namespace

Pipe::~Pipe() { ::close(socket_); }

std::optional<std::size_t> Pipe::write(std::span<const char> bytes) {
  const ssize_t count = ::send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count < 0 && !must_wait()) return std::nullopt;
  return std::max<ssize_t>(count, 0);
}

std::optional<std::size_t> Pipe::read(std::span<char> bytes) {
  const ssize_t count = ::recv(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (count == 0 || (count < 0 && !must_wait())) return std::nullopt;
  return std::max<ssize_t>(count, 0);
}

std::optional<Listener> Listener::open(const std::string& host) {
  if (host == "127.0.0.1") {
    const sockaddr unnamed{.sa_family = AF_UNIX, .sa_data = {}};  // The kernel picks a name.
    return listen_at(&unnamed, sizeof unnamed.sa_family);
  }
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), "0", &wanted, &found) != 0) return std::nullopt;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  return listen_at(found->ai_addr, found->ai_addrlen);
}

std::unique_ptr<Pipe> Listener::accept() const {
  const int own = ::accept4(socket, nullptr, nullptr, SOCK_CLOEXEC);
  if (own < 0) return nullptr;
  if (address_of(endpoint).ss_family != AF_UNIX) return std::make_unique<Pipe>(own);
  auto pipe = std::make_unique<SharedPipe>(own);
  return is_same_user(own) ? std::move(pipe) : nullptr;
}

std::unique_ptr<Pipe> connect_to(const Endpoint& endpoint) {
  const sockaddr_storage peer = address_of(endpoint);
  const int own = ::socket(peer.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  // A signal leaves a TCP connection under way, and the first write then waits for it.
  const bool is_connected =
      ::connect(own, reinterpret_cast<const sockaddr*>(&peer), endpoint.length) == 0 || must_wait();
  if (peer.ss_family == AF_UNIX) {
    auto pipe = std::make_unique<SharedPipe>(own);
    return is_connected && pipe->offer_ring() ? std::move(pipe) : nullptr;
  }
  const int on = 1;
  ::setsockopt(own, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  auto pipe = std::make_unique<Pipe>(own);
  return is_connected ? std::move(pipe) : nullptr;
}

}  // namespace rankcheck::stand_ins
