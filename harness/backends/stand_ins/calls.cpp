#include "harness/backends/stand_ins/calls.h"

#include <algorithm>
#include <ranges>

#include "harness/backends/stand_ins/reports.h"

namespace rankcheck::stand_ins {
namespace {

using CallKind = Call::Kind;

bool is_transfer(const Call& call) {
  return call.kind == CallKind::send || call.kind == CallKind::receive;
}

bool is_root(const Call& call) { return call.communicator->rank == call.peer; }

std::size_t part_bytes(const Call& call) { return call.count * width_of(call.type); }

/// In parts of `count` elements, as is the next.
std::size_t parts_read(const Call& call) {
  if (call.kind == CallKind::reduce_scatter) return call.communicator->size;
  return call.kind == CallKind::receive || (call.kind == CallKind::broadcast && !is_root(call)) ? 0
                                                                                                : 1;
}

std::size_t parts_written(const Call& call) {
  if (call.kind == CallKind::all_gather) return call.communicator->size;
  if (call.kind == CallKind::reduce) return is_root(call) ? 1 : 0;
  if (call.kind == CallKind::broadcast && is_root(call)) return call.input == call.output ? 0 : 1;
  return call.kind == CallKind::send ? 0 : 1;
}

/// What the ranks must agree on.
std::uint64_t signature_of(const Call& call) {
  if (is_transfer(call)) return part_bytes(call);
  const bool only_moves = call.kind == CallKind::all_gather || call.kind == CallKind::broadcast;
  std::uint64_t signature = part_bytes(call);
  for (const int each :
       {static_cast<int>(call.kind), call.peer, only_moves ? 0 : static_cast<int>(call.type),
        static_cast<int>(call.reduction.kind)}) {
    signature = (signature * 1009) + each;
  }
  return signature;
}

void start_collective(const Call& call) {
  const Communicator& own = *call.communicator;
  for (int peer = 0; peer < own.size; ++peer) {
    Message message{signature_of(call)};
    if (parts_read(call) > 0 && (call.kind != CallKind::reduce || peer == call.peer)) {
      const std::size_t part = call.kind == CallKind::reduce_scatter ? peer : 0;
      message.bytes.assign(call.input + (part * part_bytes(call)), part_bytes(call));
      prepare(message.bytes, call.type, call.reduction, own.size);
    }
    own.send(Lane::collective, peer, std::move(message));
  }
}

bool finish_collective(const Call& call) {
  const Communicator& own = *call.communicator;
  std::vector<std::string> parts;
  for (int peer = 0; peer < own.size; ++peer) {
    const Message* const message = own.peek(Lane::collective, peer);
    if (message == nullptr || message->label != signature_of(call)) return false;
  }
  parts.reserve(own.size);
  for (int peer = 0; peer < own.size; ++peer)
    parts.push_back(own.take(Lane::collective, peer).bytes);
  if (parts_written(call) == 0) return true;
  if (call.kind == CallKind::all_gather || call.kind == CallKind::broadcast) {
    char* next = call.output;  // In a broadcast, all but the root's are empty.
    for (const std::string& part : parts) next = std::ranges::copy(part, next).out;
  } else {
    reduce(parts, call.type, call.reduction.kind, call.output);
  }
  return true;
}

void start(const Call& call) {
  if (!is_transfer(call)) return start_collective(call);
  Message message{signature_of(call)};
  if (call.kind == CallKind::send) message.bytes.assign(call.input, part_bytes(call));
  call.communicator->send(call.kind == CallKind::send ? Lane::data : Lane::receipt, call.peer,
                          std::move(message));
}

bool finish(const Call& call) {
  if (!is_transfer(call)) return finish_collective(call);
  const Lane lane = call.kind == CallKind::send ? Lane::receipt : Lane::data;
  const Message* const message = call.communicator->peek(lane, call.peer);
  if (message == nullptr || message->label != signature_of(call)) return false;
  std::ranges::copy(call.communicator->take(lane, call.peer).bytes, call.output);
  return true;
}

bool waits_for_lost_peer(const Call& call) {
  const Communicator& own = *call.communicator;
  return std::ranges::any_of(std::views::iota(0, own.size), [&](int peer) {
    const bool is_awaited =
        is_transfer(call) ? peer == call.peer : own.peek(Lane::collective, peer) == nullptr;
    return is_awaited && Machine::instance().fails_for_loss_of(own.members[peer].address);
  });
}

/// The calls of one group on one communicator. They all start together.
class Exchange {
 public:
  explicit Exchange(std::vector<Call> calls) : calls_(std::move(calls)) {}

  bool operator()() {
    const Communicator& own = *calls_.front().communicator;
    if (own.is_aborted) return true;
    if (!std::exchange(has_started_, true)) std::ranges::for_each(calls_, start);
    while (finished_ < calls_.size() && finish(calls_[finished_])) ++finished_;
    if (finished_ < calls_.size()) return waits_for_lost_peer(calls_[finished_]);
    // The process may exit as soon as this has ended.
    return std::ranges::all_of(own.members, [](const Member& each) {
      return Machine::instance().transport.has_sent_all(each.address);
    });
  }

 private:
  std::vector<Call> calls_;
  bool has_started_ = false;
  std::size_t finished_ = 0;
};

std::shared_ptr<const Work> work_of(std::span<const Call> calls, const SitePtr& site) {
  Work work{.name = calls.front().name, .site = site, .is_nccl = true};
  for (const Call& call : calls) {
    if (call.communicator->size == 1 && call.input == call.output) continue;  // NCCL does nothing.
    const auto add = [&](const char* start, std::size_t parts, bool writes) {
      if (parts == 0) return;
      work.accesses.push_back({.region = {start, parts * part_bytes(call)},
                               .writes = writes,
                               .dtype = name_of(call.type),
                               .shape = {static_cast<std::int64_t>(parts * call.count)},
                               .dimensions = 1});
    };
    add(call.input, parts_read(call), /*writes=*/false);
    add(call.output, parts_written(call), /*writes=*/true);
  }
  return std::make_shared<const Work>(std::move(work));
}

std::vector<Link> links_of(std::span<const Call> calls) {
  std::vector<Link> links;
  for (const Call& call : calls) {
    const Lane lane = call.kind == CallKind::send      ? Lane::link_send
                      : call.kind == CallKind::receive ? Lane::link_receive
                                                       : Lane::link_collective;
    for (int peer = 0; peer < call.communicator->size; ++peer) {
      const bool is_needed = !is_transfer(call) || peer == call.peer;
      if (is_needed && peer != call.communicator->rank) {
        links.push_back({call.communicator, lane, peer});
      }
    }
  }
  return links;
}

/// It runs on the first call's stream. Any others wait for it, as it does for them.
void queue_together(std::vector<Call> calls, const SitePtr& site) {
  Machine& machine = Machine::instance();
  Communicator& communicator = *calls.front().communicator;
  Lock lock = machine.lock();
  Stream& first = machine.stream_of(calls.front().stream, communicator.device);
  std::set<Stream*> others;
  for (const Call& call : calls)
    others.insert(&machine.stream_of(call.stream, communicator.device));
  others.erase(&first);
  for (Stream* other : others) machine.streams.wait(first, machine.streams.record(*other));
  std::vector<Task> tasks = {{.work = work_of(calls, site), .chain = &communicator.last_call}};
  tasks[0].advance = Exchange(std::move(calls));
  machine.enqueue(std::move(lock), first, std::move(tasks));
  const Lock again = machine.lock();
  for (Stream* other : others) machine.streams.wait(*other, machine.streams.record(first));
}

}  // namespace

void launch(std::span<const Call> calls) {
  if (calls.empty()) return;
  const SitePtr site = current_site();
  {
    Lock lock = Machine::instance().lock();
    connect(lock, links_of(calls), work_of(calls, site));
  }
  std::set<const Communicator*> queued;
  for (const Call& first : calls) {
    if (!queued.insert(first.communicator).second) continue;
    std::vector<Call> its;
    std::ranges::copy_if(calls, std::back_inserter(its),
                         [&](const Call& each) { return each.communicator == first.communicator; });
    queue_together(std::move(its), site);
  }
}

}  // namespace rankcheck::stand_ins
