// NCCL's communicators, and when it makes the host wait.
//
// Making a communicator waits for all of its ranks. So does its first collective, and the first
// send to a peer waits for that peer's first receive, since NCCL connects only then. Every other
// call is queued on its stream. A communicator runs one call at a time, or one group of calls
// together.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "harness/backends/stand_ins/machine.h"
#include "harness/backends/stand_ins/reductions.h"

namespace rankcheck::stand_ins {

/// The start of an ncclUniqueId.
struct Meeting {
  Address root;
  std::uint64_t id = 0;
};

struct Member {
  Address address;
  std::int64_t rank = 0;
  std::uint64_t host = 0;
  std::int64_t gpu = 0;
};

struct Communicator {
  std::uint64_t id = 0;
  int device = 0;
  int rank = 0;
  int size = 0;
  std::vector<Member> members = {};  ///< By rank, once they have all joined.
  std::set<std::pair<Lane, int>> links = {};
  std::vector<Reduction> own_reductions = {};
  int splits = 0;
  Event last_call = {};
  bool is_aborted = false;

  void send(Lane lane, int peer, Message message) const;
  [[nodiscard]] const Message* peek(Lane lane, int peer) const;
  [[nodiscard]] Message take(Lane lane, int peer) const;
};

// All of these are called under the machine's lock.

/// On the current device. Returns null if this process cannot listen. The communicator is never
/// freed, as another thread may abort it at any time.
Communicator* start_joining(const Meeting& meeting, int rank, int size);
/// Returns NCCL's words for why it is unusable, or nothing.
std::string finish_joining(Lock& lock, Communicator& communicator, const SitePtr& site);

/// Null for a negative `color`.
Communicator* split(Lock& lock, Communicator& parent, int color, int key, const SitePtr& site);

/// The connection that one call needs: `lane` is one of the three for links.
struct Link {
  Communicator* communicator;
  Lane lane;
  int peer;
};

/// Waits for those that are new.
void connect(Lock& lock, const std::vector<Link>& links, const std::shared_ptr<const Work>& call);

}  // namespace rankcheck::stand_ins
