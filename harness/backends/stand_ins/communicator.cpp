#include "harness/backends/stand_ins/communicator.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <ranges>

namespace rankcheck::stand_ins {
namespace {

Transport& transport() { return Machine::instance().transport; }

template <class Plain>
std::string bytes_of(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::uint64_t host_identity() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  const char* const given = std::getenv("NCCL_HOSTID");
  return std::hash<std::string>()(given != nullptr ? given : name.data());
}

std::shared_ptr<const Work> host_call(std::string_view name, const SitePtr& site) {
  return std::make_shared<const Work>(Work{.name = name, .site = site, .is_nccl = true});
}

Lane answer_to(Lane lane) {
  if (lane == Lane::link_collective) return lane;
  return lane == Lane::link_send ? Lane::link_receive : Lane::link_send;
}

}  // namespace

void Communicator::send(Lane lane, int peer, Message message) const {
  transport().send(members.at(peer).address, {id, lane, rank, peer}, std::move(message));
}

const Message* Communicator::peek(Lane lane, int peer) const {
  return transport().peek({id, lane, peer, rank});
}

Message Communicator::take(Lane lane, int peer) const {
  return transport().take({id, lane, peer, rank});
}

Communicator* start_joining(const Meeting& meeting, int rank, int size) {
  Machine& machine = Machine::instance();
  const std::optional<Address> address = transport().address();
  if (!address) return nullptr;
  const Member own{*address, rank, host_identity(), machine.devices.number_of(Devices::current())};
  transport().send(meeting.root, {.communicator = meeting.id, .lane = Lane::join},
                   {static_cast<std::uint64_t>(size), bytes_of(own)});
  machine.advance();
  return new Communicator{
      .id = meeting.id, .device = Devices::current(), .rank = rank, .size = size};
}

std::string finish_joining(Lock& lock, Communicator& communicator, const SitePtr& site) {
  const Route route{.communicator = communicator.id, .lane = Lane::table};
  Machine::instance().block_until(
      lock, [&] { return transport().peek(route) != nullptr; },
      host_call("ncclCommInitRank", site));
  const std::string table = transport().take(route).bytes;
  std::vector<Member>& members = communicator.members;
  members.resize(table.size() / sizeof(Member));
  std::memcpy(members.data(), table.data(), table.size());
  std::ranges::sort(members, {}, &Member::rank);
  if (!std::ranges::equal(members, std::views::iota(0, communicator.size), {}, &Member::rank)) {
    return "The ranks disagree on their numbers, or on how many they are";
  }
  for (const Member& second : members) {
    for (const Member& first : std::span(members).first(second.rank)) {
      if (first.host != second.host || first.gpu != second.gpu) continue;
      return "Duplicate GPU detected : rank " + std::to_string(first.rank) + " and rank " +
             std::to_string(second.rank) + " both on CUDA device " + std::to_string(first.gpu);
    }
  }
  return "";
}

Communicator* split(Lock& lock, Communicator& parent, int color, int key, const SitePtr& site) {
  const auto peers = std::views::iota(0, parent.size);
  for (const int peer : peers) {
    parent.send(Lane::split, peer, {static_cast<std::uint64_t>(color), bytes_of(key)});
  }
  Machine::instance().advance();
  const auto has_come = [&](int peer) { return parent.peek(Lane::split, peer) != nullptr; };
  Machine::instance().block_until(
      lock, [&] { return parent.is_aborted || std::ranges::all_of(peers, has_come); },
      host_call("ncclCommSplit", site));
  if (parent.is_aborted) return nullptr;
  std::set<std::pair<int, int>> keys_and_ranks;
  for (const int peer : peers) {
    const Message answer = parent.take(Lane::split, peer);
    int its_key = 0;
    std::memcpy(&its_key, answer.bytes.data(), sizeof its_key);
    if (answer.label == static_cast<std::uint64_t>(color)) keys_and_ranks.emplace(its_key, peer);
  }
  const std::string name = bytes_of(parent.id) + bytes_of(++parent.splits) + bytes_of(color);
  if (color < 0) return nullptr;
  auto* const child =
      new Communicator{.id = std::hash<std::string>()(name), .device = parent.device};
  for (const int peer : std::views::values(keys_and_ranks)) {
    if (peer == parent.rank) child->rank = child->size;
    child->members.push_back(parent.members[peer]);
    ++child->size;
  }
  return child;
}

void connect(Lock& lock, const std::vector<Link>& links, const std::shared_ptr<const Work>& call) {
  std::vector<Link> fresh;
  for (const Link& link : links) {
    if (!link.communicator->links.emplace(link.lane, link.peer).second) continue;
    link.communicator->send(link.lane, link.peer, {});
    fresh.push_back(link);
  }
  if (fresh.empty()) return;
  Machine::instance().advance();
  const auto is_up = [](const Link& link) {
    const Communicator& own = *link.communicator;
    return own.is_aborted || own.peek(answer_to(link.lane), link.peer) != nullptr;
  };
  Machine::instance().block_until(lock, [&] { return std::ranges::all_of(fresh, is_up); }, call);
}

}  // namespace rankcheck::stand_ins
