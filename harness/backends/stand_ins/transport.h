// Messages between processes. Sending never waits, and a message that has arrived stays
// in its mailbox until it is taken. So all of NCCL's blocking is in the code above this, where it
// can be told apart from the network's.
#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/backends/stand_ins/pipes.h"

namespace rankcheck::stand_ins {

/// Where a process listens. It fits into an ncclUniqueId.
struct Address {
  std::uint64_t token = 0;  ///< Random. Only who knows it can send to that process.
  Endpoint endpoint;
};

enum class Lane : std::uint32_t {
  /// When as many have come as their label says, each of their senders gets them all as a `table`.
  /// Each starts with its sender's Address.
  join,
  table,
  split,
  link_collective,
  link_send,
  link_receive,
  collective,
  data,
  receipt,
};

/// The messages of one route keep their order.
struct Route {
  std::uint64_t communicator = 0;
  Lane lane = Lane::join;
  std::int32_t from = 0;
  std::int64_t to = 0;

  auto operator<=>(const Route&) const = default;
};

struct Message {
  std::uint64_t label = 0;
  std::string bytes = {};
};

class Transport {
 public:
  void set_host(std::string host) { host_ = std::move(host); }
  /// Starts to listen on that host, unless it does. Nothing if it cannot.
  std::optional<Address> address();

  /// What is sent to a process that has gone is dropped.
  void send(const Address& to, const Route& route, Message message);
  [[nodiscard]] bool has_sent_all(const Address& to) const;
  /// Whether a process that has sent something has gone since. All its messages have arrived then.
  [[nodiscard]] bool has_gone(const Address& peer) const { return gone_.contains(peer.token); }

  /// Null if the mailbox is empty.
  [[nodiscard]] const Message* peek(const Route& route) const;
  Message take(const Route& route);

  /// Sends and receives what it can without waiting.
  void pump();
  /// `pump` has more to do once one of these is ready.
  [[nodiscard]] std::vector<pollfd> descriptors() const;
  /// Meanwhile a caller keeps pumping, so peers wake no one. Pump once more afterwards.
  void set_spinning(bool is_spinning);

 private:
  struct Header {
    std::uint64_t token;
    std::uint64_t senders_token;
    Route route;
    std::uint64_t label;
    std::uint64_t size;
  };
  struct Outgoing {
    std::unique_ptr<Pipe> pipe;  ///< Null once the peer has gone.
    std::deque<std::string> pieces;
    std::size_t sent = 0;  ///< Of the first.
  };
  struct Incoming {
    std::unique_ptr<Pipe> pipe;
    Header header = {};
    std::string bytes = {};
    std::size_t received = 0;  ///< Of the header and the bytes together.
  };

  static void write_some(Outgoing& out);
  /// Returns false once the connection has ended.
  bool read_some(Incoming& in);
  void deliver(const Route& route, Message message);

  std::string host_ = "127.0.0.1";
  std::uint64_t token_ = 0;
  std::map<std::string, Listener> listeners_;   ///< By host.
  std::map<std::uint64_t, Outgoing> outgoing_;  ///< By the peer's token.
  std::list<Incoming> incoming_;
  std::set<std::uint64_t> gone_;
  std::map<Route, std::deque<Message>> mailboxes_;
};

std::uint64_t random_number();

}  // namespace rankcheck::stand_ins
