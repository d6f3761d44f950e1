#include "harness/launch/cluster/remote_host.h"

#include <fmt/format.h>

#include "harness/launch/cluster/transfer.h"
#include "harness/launch/machines.h"

namespace rankcheck {
namespace {

constexpr Seconds kAnswerLimit{30};
/// Longer than a server tries to kill a rank that is stuck in a driver.
constexpr Seconds kStopLimit{60};
// An agent gives up on a leader that is silent for an hour, and a soak's launch may last longer.
constexpr Seconds kReassurancePeriod{60};

}  // namespace

// It waits longer than an agent does for its own server, so that the agent's message comes first.
RemoteHost::RemoteHost(Channel agent, Seconds timeout)
    : agent_(std::move(agent)), greeting_limit_(server_start_limit(timeout) + kAnswerLimit) {}

template <class Action>
auto RemoteHost::unless_lost(const Action& action) {
  try {
    if (!lost_) return action();
  } catch (const ChannelClosed& error) {
    lost_ = error.what();
  } catch (const NoAnswer& error) {
    lost_ = error.what();
  }
  throw MachineLost(*lost_);
}

void RemoteHost::absorb(const Json& message) {
  if (message.contains("error")) {
    throw HarnessError(
        fmt::format("{}: {}", agent_.peer(), message.at("error").get<std::string>()));
  }
  receive_file(message, case_folder_);
}

Json RemoteHost::await(const char* key, Seconds limit) {
  while (true) {
    const Json message = agent_.receive(limit);
    if (message.contains(key)) return message.at(key);
    absorb(message);
  }
}

void RemoteHost::request_greeting(std::size_t trainer, Backend backend) {
  unless_lost([&] { agent_.send({{"open", {{"trainer", trainer}, {"backend", backend}}}}); });
}

Greeting RemoteHost::await_greeting() {
  return unless_lost([&] { return await("greeting", greeting_limit_).get<Greeting>(); });
}

int RemoteHost::start(const LaunchSpec& spec) {
  case_folder_ = spec.case_folder;
  unless_lost([&] {
    FileSender sender(agent_, case_folder_);
    sender.send(inputs_file(case_folder_));
    sender.send(job_file(spec.folder()));
    if (spec.resume_from) sender.send(case_folder_ / *spec.resume_from);
    agent_.send({{"start", spec}});
  });
  return spec.store_port;
}

std::vector<RankEnd> RemoteHost::collect() {
  return unless_lost([&] {
    if (Clock::now() > next_reassurance_) {
      agent_.send({{"alive", true}});
      next_reassurance_ = after(kReassurancePeriod);
    }
    std::vector<RankEnd> ends;
    while (const std::optional<Json> message = agent_.try_receive()) {
      absorb(*message);
      if (message->contains("end")) ends.push_back(message->at("end").get<RankEnd>());
    }
    return ends;
  });
}

void RemoteHost::release() {
  unless_lost([&] { agent_.send({{"release", true}}); });
}

void RemoteHost::stop() {
  unless_lost([&] {
    agent_.send({{"stop", true}});
    await("stopped", kStopLimit);
  });
}

void RemoteHost::reset() {
  unless_lost([&] {
    agent_.send({{"reset", true}});
    while (!agent_.receive(greeting_limit_).contains("was_reset")) continue;
  });
}

void RemoteHost::dismiss(int status) {
  try {
    if (!lost_) agent_.send({{"exit", status}});
  } catch (const ChannelClosed& error) {
    lost_ = error.what();
  }
}

}  // namespace rankcheck
