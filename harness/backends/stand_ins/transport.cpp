#include "harness/backends/stand_ins/transport.h"

#include <cstring>
#include <random>
#include <utility>

namespace rankcheck::stand_ins {
namespace {

constexpr std::size_t kMostCopiedBytes = 1 << 14;  // To go out in one piece with their header.

}  // namespace

std::uint64_t random_number() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>(1)(source);
}

std::optional<Address> Transport::address() {
  if (token_ == 0) token_ = random_number();
  if (!listeners_.contains(host_)) {
    const std::optional<Listener> listener = Listener::open(host_);
    if (!listener) return std::nullopt;
    listeners_.emplace(host_, *listener);
  }
  return Address{token_, listeners_.at(host_).endpoint};
}

void Transport::send(const Address& to, const Route& route, Message message) {
  if (to.token == token_) return deliver(route, std::move(message));
  const auto [entry, is_new] = outgoing_.try_emplace(to.token);
  Outgoing& out = entry->second;
  if (is_new) out.pipe = connect_to(to.endpoint);
  const Header header{to.token, token_, route, message.label, message.bytes.size()};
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
    while (auto pipe = listener.accept()) incoming_.push_back({std::move(pipe)});
  }
  incoming_.remove_if([this](Incoming& in) {
    if (read_some(in)) return false;
    if (in.header.token == token_) gone_.insert(in.header.senders_token);
    return true;
  });
  for (auto& [token, out] : outgoing_) write_some(out);
}

std::vector<pollfd> Transport::descriptors() const {
  std::vector<pollfd> all;
  all.reserve(listeners_.size() + incoming_.size());
  for (const auto& [host, listener] : listeners_) all.push_back({listener.socket, POLLIN, 0});
  for (const Incoming& in : incoming_) all.push_back(in.pipe->when_readable());
  for (const auto& [token, out] : outgoing_) {
    if (!out.pieces.empty()) all.push_back(out.pipe->when_writable());
  }
  return all;
}

void Transport::set_spinning(bool is_spinning) {
  for (const Incoming& in : incoming_) in.pipe->set_spinning(is_spinning);
}

void Transport::write_some(Outgoing& out) {
  while (!out.pieces.empty()) {
    const std::string& piece = out.pieces.front();
    const std::optional<std::size_t> count =
        out.pipe ? out.pipe->write(std::span(piece).subspan(out.sent)) : std::nullopt;
    if (!count) out = {};
    if (!count || count == 0) return;
    out.sent += *count;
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
    const std::optional<std::size_t> count = in.pipe->read({target, due});
    if (!count || count == 0) return count.has_value();
    in.received += *count;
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
