#include "harness/launch/cluster/rendezvous.h"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <map>
#include <thread>

#include "harness/launch/child.h"
#include "harness/launch/protocol.h"
#include "harness/launch/sockets.h"
#include "harness/support/interrupt.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

constexpr std::chrono::milliseconds kRetryPeriod{100};
constexpr Seconds kIntroductionLimit{2};

Member this_member() {
  utsname system = {};
  ::uname(&system);
  // As NCCL tells machines apart: containers on different ones may have the same name.
  return {.host = system.nodename,
          .machine = system.nodename + read_file("/proc/sys/kernel/random/boot_id"),
          .address = kLoopback};
}

/// Publishes `port` in torchrun's store or, given none, waits for it there. The store's client is
/// part of LibTorch, which the command does not link.
int exchange_port(const Launcher& launcher, const NamedPython& python, std::optional<int> port,
                  Seconds limit) {
  Child client("the client of torchrun's store",
               find_torch(python, {TorchPart::library})
                   .program("rankcheck-rendezvous", current_environment()));
  client.send({{"host", launcher.on_one_machine ? kLoopback : launcher.host},
               {"port", launcher.port},
               {"key", launcher.store_key},
               {"rank", launcher.rank},
               {"value", port}});
  return client.receive(limit).at("value");
}

/// Nothing for a connection that is not an agent's: anything may knock on an open port.
std::optional<Json> read_introduction(Channel& channel) {
  try {
    Json message = channel.receive(kIntroductionLimit);
    if (message.contains("agent")) return message.at("agent");
  } catch (const HarnessError&) {
    return std::nullopt;
  }
  return std::nullopt;
}

/// Those that joined over loopback are on rank 0's machine, and so are reached as it is.
void settle_addresses(std::vector<Member>& members, const std::string& leader_address) {
  for (Member& member : members) {
    if (is_loopback(member.address)) member.address = leader_address;
  }
}

}  // namespace

Gathering gather_agents(const Launcher& launcher, const NamedPython& python, Seconds limit) {
  Gathering gathering{.members = std::vector(launcher.size, this_member()), .agents = {}};
  if (launcher.size == 1) return gathering;
  // On all addresses, since this machine may know its own name as loopback.
  const Descriptor listener = listen_on(launcher.on_one_machine ? kLoopback : "0.0.0.0",
                                        launcher.store_key ? 0 : launcher.port);
  if (launcher.store_key) exchange_port(launcher, python, port_of(listener), limit);

  std::map<int, Channel> joined;
  std::string leader_address = kLoopback;
  for (const Clock::time_point deadline = after(limit); std::ssize(joined) + 1 < launcher.size;) {
    throw_if_interrupted();
    if (Clock::now() > deadline) {
      std::vector<int> absent;
      for (int rank = 1; rank < launcher.size; ++rank) {
        if (!joined.contains(rank)) absent.push_back(rank);
      }
      throw HarnessError(fmt::format("{} of {} did not join within {:g} s", name_ranks(absent),
                                     launcher.name, limit.count()));
    }
    std::optional<Connection> connection = accept_from(listener, kRetryPeriod);
    if (!connection) continue;
    Channel channel(std::move(connection->socket), "");
    const std::optional<Json> agent = read_introduction(channel);
    if (!agent) continue;

    const int rank = agent->at("rank");
    if (agent->at("version") != kVersion || agent->at("size") != launcher.size || rank < 1 ||
        rank >= launcher.size || joined.contains(rank)) {
      throw HarnessError(fmt::format(
          "a rank {} of another run or another rankcheck joined; give each run its own MASTER_PORT",
          rank));
    }
    Member& member = gathering.members[rank];
    member = {agent->at("host"), agent->at("machine"), agent->at("address")};
    if (!is_loopback(connection->local_address)) leader_address = connection->local_address;
    channel.name_peer(fmt::format("rank {} on {}", rank, member.host));
    joined.emplace(rank, std::move(channel));
  }
  settle_addresses(gathering.members, leader_address);
  for (auto& [rank, channel] : joined) gathering.agents.push_back(std::move(channel));
  return gathering;
}

Channel join_leader(const Launcher& launcher, const NamedPython& python, Seconds limit) {
  const std::string host = launcher.on_one_machine ? kLoopback : launcher.host;
  const int port =
      launcher.store_key ? exchange_port(launcher, python, std::nullopt, limit) : launcher.port;
  const Clock::time_point deadline = after(limit);
  std::optional<Connection> connection;
  while (!(connection = connect_to(host, port))) {
    throw_if_interrupted();
    if (Clock::now() > deadline) {
      throw HarnessError(fmt::format("rank {} cannot reach rank 0 at {}:{} within {:g} s",
                                     launcher.rank, host, port, limit.count()));
    }
    std::this_thread::sleep_for(kRetryPeriod);
  }
  const Member member = this_member();
  Channel channel(std::move(connection->socket), "rank 0 on " + host);
  channel.send({{"agent",
                 {{"version", kVersion},
                  {"rank", launcher.rank},
                  {"size", launcher.size},
                  {"host", member.host},
                  {"machine", member.machine},
                  {"address", connection->local_address}}}});
  return channel;
}

}  // namespace rankcheck
