#include <fmt/format.h>

#include <algorithm>

#include "harness/commands/validate/checks.h"
#include "harness/support/rank_set.h"
#include "harness/support/text.h"

namespace rankcheck::validate {
namespace {

/// "all", or as in "8 of 56 pairs".
std::string describe_peer_access(const Hardware& hardware, const Host& host) {
  std::map<int, std::size_t> peers_by_gpu;
  for (const int rank : host.ranks) {
    const Device& device = hardware.devices[rank];
    if (device.gpu && !device.model.empty()) peers_by_gpu[*device.gpu] = device.peer_access.size();
  }
  std::size_t pairs = 0;
  for (const auto& [gpu, peers] : peers_by_gpu) pairs += peers;
  const std::size_t possible = peers_by_gpu.size() * (host.gpus - 1);
  return pairs == possible ? "all" : fmt::format("{} of {} pairs", pairs, possible);
}

/// The host whose value the most hosts share. In a tie, the one with more GPUs, then the first.
const Host& typical_host(const std::vector<Host>& hosts, const auto& value_of) {
  return *std::ranges::max_element(hosts, {}, [&](const Host& host) {
    return std::pair(std::ranges::count(hosts, value_of(host), value_of), host.gpus);
  });
}

void compare_hosts(const Hardware& hardware, const std::string& fact, Assessment& assessment) {
  std::vector<Host> hosts = hardware.hosts;
  std::erase_if(hosts, [&](const Host& host) { return !host.facts.contains(fact); });
  const auto value_of = [&](const Host& host) { return host.facts.at(fact); };
  const Host& typical = typical_host(hosts, value_of);
  bool is_tied = false;
  for (const Host& host : hosts) {
    if (value_of(host) == value_of(typical)) continue;
    const std::string text = fmt::format("{} has {} {}, and {} has {}", host.name, fact,
                                         value_of(host), typical.name, value_of(typical));
    // Neither has a say in what the devices compute.
    if (fact == "kernel" || (fact == "processor" && hardware.has_real_gpus())) {
      assessment.notes.push_back(text);
    } else {
      assessment.blame(host_suspect(host), hardware_finding("hosts-differ", {}, text));
      const auto sharing = [&](const Host& one) {
        return std::pair(std::ranges::count(hosts, value_of(one), value_of), one.gpus);
      };
      if (sharing(host) == sharing(typical)) is_tied = true;
    }
  }
  // With no majority, nothing says which side is right.
  for (const Host& host : hosts) {
    if (!is_tied || value_of(host) != value_of(typical)) continue;
    const auto text =
        fmt::format("{} has {} {}, and as many hosts do not", host.name, fact, value_of(host));
    assessment.blame(host_suspect(host), hardware_finding("hosts-differ", {}, text));
  }
}

void count_gpus(const Hardware& hardware, std::optional<int> expected, Assessment& assessment) {
  const Host& fullest = *std::ranges::max_element(hardware.hosts, {}, &Host::gpus);
  for (const Host& host : hardware.hosts) {
    if (host.facts.empty()) continue;  // Its ranks never got as far as counting.
    const std::string has = fmt::format("{} has {}", host.name, count_of(host.gpus, "GPU"));
    if (host.gpus < expected.value_or(0)) {
      Finding finding = hardware_finding(
          "too-few-gpus", {}, fmt::format("{}, and --expect-gpus asks for {}", has, *expected));
      finding.expected = *expected;
      finding.observed = host.gpus;
      finding.likely = "a GPU has left the bus, or the driver or CUDA_VISIBLE_DEVICES hides it";
      assessment.blame(host_suspect(host), finding);
    } else if (hardware.has_real_gpus() && host.gpus < fullest.gpus) {
      const auto text = fmt::format("{}, and {} has {}", has, fullest.name, fullest.gpus);
      assessment.blame(host_suspect(host), hardware_finding("hosts-differ", {}, text));
    }
    if (host.gpus > std::ssize(host.ranks)) {
      const bool were_asked_for = std::ssize(host.ranks) < expected.value_or(0);
      (were_asked_for ? assessment.gaps : assessment.notes)
          .push_back(fmt::format("{}, and only the first {} had a rank", has, host.ranks.size()));
    }
  }
}

}  // namespace

void gather_inventory(Hardware& hardware, const Records& records) {
  hardware.hosts.clear();
  hardware.devices.clear();
  std::map<std::pair<std::string, std::string>, std::size_t> index_of;
  std::map<std::string, int> namesakes;
  for (const RankRecord& record : records.ranks) {
    const Sighting seen = record.sighting.value_or(Sighting{.host = {"an unknown host"}});
    const auto [entry, is_new] =
        index_of.try_emplace({seen.host.name, seen.boot_id}, hardware.hosts.size());
    if (is_new) {
      const int number = ++namesakes[seen.host.name];
      hardware.hosts.push_back({seen.host.name + (number > 1 ? fmt::format("#{}", number) : "")});
    }
    Host& host = hardware.hosts[entry->second];
    host.gpus = std::max(host.gpus, seen.host.gpus);
    host.facts.insert(seen.host.facts.begin(), seen.host.facts.end());

    Device device = seen.device.value_or(Device());
    if (!seen.device && !seen.absent && hardware.backend != Backend::gloo) {
      device.gpu = static_cast<int>(host.ranks.size()) % std::max(host.gpus, 1);
    }
    device.rank = record.end.rank;
    device.host = host.name;
    host.ranks.push_back(device.rank);
    hardware.devices.push_back(device);
  }
  for (Host& host : hardware.hosts) {
    if (host.gpus > 1) host.facts["peer_access"] = describe_peer_access(hardware, host);
    if (host.gpus > 0 && std::ssize(host.ranks) > host.gpus) hardware.shared_gpus = true;
  }
}

void check_inventory(const Hardware& hardware, const Records& records,
                     std::optional<int> expected_gpus, Assessment& assessment) {
  count_gpus(hardware, expected_gpus, assessment);
  std::set<std::string> facts;
  for (const Host& host : hardware.hosts) {
    for (const auto& [name, value] : host.facts) facts.insert(name);
  }
  for (const std::string& fact : facts) compare_hosts(hardware, fact, assessment);

  std::map<std::string, RankSet> without_device;  // By reason.
  for (const RankRecord& record : records.ranks) {
    if (record.sighting && record.sighting->absent) {
      without_device[*record.sighting->absent].insert(record.end.rank);
    }
  }
  for (const auto& [reason, ranks] : without_device) {
    assessment.gaps.push_back(fmt::format("no GPU for {}: {}", describe_ranks(ranks), reason));
  }
  if (hardware.shared_gpus && without_device.empty()) {
    assessment.notes.emplace_back(
        "ranks shared GPUs and talked over sockets, so no link was tested and no time is judged");
  }
}

}  // namespace rankcheck::validate
