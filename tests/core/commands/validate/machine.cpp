#include "tests/core/commands/validate/machine.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankcheck::validate::test {

Records sound_inventory(int hosts, int gpus_each) {
  Records records;
  for (int rank = 0; rank < hosts * gpus_each; ++rank) {
    const Host host{.name = fmt::format("node{}", rank / gpus_each),
                    .gpus = gpus_each,
                    .facts = {{"driver", "580"}, {"cuda", "13.0"}, {"kernel", "6.8"}}};
    const Device device{
        .gpu = rank % gpus_each, .model = "H100", .peer_access = std::vector<int>(gpus_each - 1)};
    records.ranks.push_back({.end = {rank, Ending::returned},
                             .sighting = Sighting{.host = host, .device = device},
                             .core_wait = 0});
  }
  return records;
}

Hardware sound_machine(int hosts, int gpus_each) {
  Hardware hardware;
  hardware.backend = Backend::nccl;
  gather_inventory(hardware, sound_inventory(hosts, gpus_each));
  const Timing usual{.best_s = 1e-3, .median_s = 1e-3, .tries = 6};
  for (const Operation operation : all_values<Operation>()) {
    hardware.collectives.push_back({operation, "float32", 1'000'000, {.checks = 1}, usual});
  }
  for (int rank = 0; rank < hardware.ranks(); ++rank) {
    for (int to = 0; to < hardware.ranks(); ++to) {
      const double seconds = rank / gpus_each == to / gpus_each ? 1e-3 : 1e-2;
      if (to == rank) continue;
      hardware.links.push_back({rank, to, 1'000'000, {.checks = 6}, {seconds, seconds, 6}});
    }
    for (const char* workload : {"first", "second", "third"}) {
      hardware.arithmetic.push_back({rank, workload, 40, {{.digest = "aa", .runs = 40}}, usual});
    }
  }
  return hardware;
}

LinkFigures& link(Hardware& hardware, int from, int to) {
  return *std::ranges::find_if(
      hardware.links, [&](const LinkFigures& each) { return each.from == from && each.to == to; });
}

ArithmeticFigures& work(Hardware& hardware, int rank) {
  return *std::ranges::find(hardware.arithmetic, rank, &ArithmeticFigures::rank);
}

Strings blamed(const std::vector<Suspect>& suspects) {
  Strings lines;
  for (const Suspect& each : suspects) {
    const std::string which =
        each.part == Part::host ? each.name : fmt::to_string(fmt::join(each.ranks, " "));
    lines.push_back(
        fmt::format("{} {}: {}", name_of(each.part), which, fmt::join(each.kinds, ", ")));
  }
  return lines;
}

}  // namespace rankcheck::validate::test
