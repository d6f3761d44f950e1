#include "harness/backends/stand_ins/transport.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <random>
#include <utility>

namespace rankcheck::stand_ins {
namespace {

constexpr std::size_t kMostCopiedBytes = 1 << 14;  // To go out in one piece with their header.

bool must_wait() { return errno == EAGAIN || errno == EINTR; }

int connect_to(const Address& address) {
  sockaddr_storage peer{};
  std::memcpy(&peer, address.socket.data(), address.socket.size());
  const int socket = ::socket(peer.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // A signal leaves the connection under way, and the first write then waits for it.
  if (::connect(socket, reinterpret_cast<sockaddr*>(&peer), address.length) == 0 || must_wait()) {
    return socket;
  }
  ::close(socket);
  return -1;
}

}  // namespace

std::uint64_t random_number() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>(1)(source);
}

std::optional<Address> Transport::address() {
  if (const auto known = listeners_.find(host_); known != listeners_.end()) {
    return known->second.second;
  }
  if (token_ == 0) token_ = random_number();
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (::getaddrinfo(host_.c_str(), "0", &wanted, &found) != 0) return std::nullopt;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  const int socket = ::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  Address own{.token = token_, .length = sizeof(Address::socket)};
  if (::bind(socket, found->ai_addr, found->ai_addrlen) != 0 || ::listen(socket, SOMAXCONN) != 0 ||
      ::getsockname(socket, reinterpret_cast<sockaddr*>(own.socket.data()), &own.length) != 0) {
    ::close(socket);
    return std::nullopt;
  }
  listeners_[host_] = {socket, own};
  return own;
}

void Transport::send(const Address& to, const Route& route, Message message) {
  if (to.token == token_) return deliver(route, std::move(message));
  const auto [entry, is_new] = outgoing_.try_emplace(to.token);
  Outgoing& out = entry->second;
  if (is_new) out.socket = connect_to(to);
  const Header header{to.token, route, message.label, message.bytes.size()};
  out.pieces.emplace_back(reinterpret_cast<const char*>(&header), sizeof header);
  if (message.bytes.size() <= kMostCopiedBytes) {
    out.pieces.back() += message.bytes;
  } else {
    out.pieces.push_back(std::move(message.bytes));
  }
  write_some(out);
}

bool Transport::has_sent_all(const Address& to) const {
  const auto found = outgoing_.find(to.token);
  return found == outgoing_.end() || found->second.pieces.empty();
}

const Message* Transport::peek(const Route& route) const {
  const auto found = mailboxes_.find(route);
  return found == mailboxes_.end() || found->second.empty() ? nullptr : &found->second.front();
}

Message Transport::take(const Route& route) {
  std::deque<Message>& mailbox = mailboxes_.at(route);
  Message message = std::move(mailbox.front());
  mailbox.pop_front();
  return message;
}

void Transport::pump() {
  for (const auto& [host, listener] : listeners_) {
    for (int socket = 0;
         (socket = ::accept4(listener.first, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      incoming_.push_back({socket});
    }
  }
  incoming_.remove_if([this](Incoming& in) { return !read_some(in) && ::close(in.socket) <= 0; });
  for (auto& [token, out] : outgoing_) write_some(out);
}

std::vector<pollfd> Transport::descriptors() const {
  std::vector<pollfd> all;
  all.reserve(listeners_.size() + incoming_.size());
  for (const auto& [host, listener] : listeners_) all.push_back({listener.first, POLLIN, 0});
  for (const Incoming& in : incoming_) all.push_back({in.socket, POLLIN, 0});
  for (const auto& [token, out] : outgoing_) {
    if (!out.pieces.empty()) all.push_back({out.socket, POLLOUT, 0});
  }
  return all;
}

void Transport::write_some(Outgoing& out) {
  while (!out.pieces.empty()) {
    const std::string& piece = out.pieces.front();
    const ssize_t count = ::send(out.socket, piece.data() + out.sent, piece.size() - out.sent,
                                 MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && must_wait()) return;
    if (count < 0) {
      ::close(out.socket);
      out = {};
      return;
    }
    out.sent += count;
    if (out.sent == piece.size()) {
      out.pieces.pop_front();
      out.sent = 0;
    }
  }
}

bool Transport::read_some(Incoming& in) {
  while (true) {
    const bool is_in_header = in.received < sizeof(Header);
    char* const target = is_in_header ? reinterpret_cast<char*>(&in.header) + in.received
                                      : in.bytes.data() + (in.received - sizeof(Header));
    const std::size_t due = sizeof(Header) + in.bytes.size() - in.received;
    const ssize_t count = ::recv(in.socket, target, due, MSG_DONTWAIT);
    if (count <= 0) return count < 0 && must_wait();
    in.received += count;
    if (is_in_header && in.received == sizeof(Header)) {
      if (in.header.token != token_) return false;
      in.bytes.resize(in.header.size);
    }
    if (in.received == sizeof(Header) + in.bytes.size()) {
      deliver(in.header.route, {in.header.label, std::exchange(in.bytes, {})});
      in.received = 0;
    }
  }
}

void Transport::deliver(const Route& route, Message message) {
  std::deque<Message>& mailbox = mailboxes_[route];
  mailbox.push_back(std::move(message));
  if (route.lane != Lane::join || mailbox.size() < mailbox.front().label) return;
  const std::deque<Message> joined = std::exchange(mailbox, {});
  Message table;
  for (const Message& each : joined) table.bytes += each.bytes;
  for (const Message& each : joined) {
    Address sender;
    std::memcpy(&sender, each.bytes.data(), sizeof sender);
    send(sender, {.communicator = route.communicator, .lane = Lane::table}, table);
  }
}

}  // namespace rankcheck::stand_ins
