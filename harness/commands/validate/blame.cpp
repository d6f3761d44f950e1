#include "harness/commands/validate/blame.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/results/results.h"

namespace rankcheck::validate {
namespace {

using Links = std::vector<const LinkFigures*>;

std::string name_device(const Hardware& hardware, int rank) {
  const Device& device = hardware.devices.at(rank);
  if (!device.gpu) return fmt::format("rank {} on {}", rank, device.host);
  return fmt::format("{}GPU {} of {} (rank {}{})", hardware.has_real_gpus() ? "" : "virtual ",
                     *device.gpu, device.host, rank, device.bus_id ? ", " + *device.bus_id : "");
}

bool touches(const LinkFigures& link, int rank) { return link.from == rank || link.to == rank; }

Pair ends_of(const LinkFigures& link) { return std::minmax(link.from, link.to); }

Links take(Links& links, const auto& is_taken) {
  Links taken;
  std::ranges::copy_if(links, std::back_inserter(taken), is_taken);
  std::erase_if(links, is_taken);
  return taken;
}

std::size_t count_peers(const Links& links, int rank) {
  std::set<Pair> pairs;
  for (const LinkFigures* link : links) {
    if (touches(*link, rank)) pairs.insert(ends_of(*link));
  }
  return pairs.size();
}

/// Two hosts have every link between them in common, and are then both named.
void pin_hosts(const Hardware& hardware, Links& bad, std::vector<Culprit>& culprits) {
  const auto crosses = [&](const LinkFigures* link) { return hardware.crosses_hosts(*link); };
  Links within = bad;
  const Links between = take(within, crosses);
  const auto all_touch = [&](const std::vector<int>& ranks) {
    return std::ranges::all_of(between, [&](const LinkFigures* link) {
      return std::ranges::any_of(ranks, [&](int rank) { return touches(*link, rank); });
    });
  };
  const auto explains_all = [&](const Device& device) { return all_touch({device.rank}); };
  if (std::ranges::any_of(hardware.devices, explains_all)) return;
  for (const Host& host : hardware.hosts) {
    const auto is_affected = [&](int rank) { return count_peers(between, rank) > 0; };
    if (all_touch(host.ranks) && std::ranges::all_of(host.ranks, is_affected)) {
      culprits.push_back({host_suspect(host), between});
      bad = within;
    }
  }
}

}  // namespace

void Assessment::blame(Suspect suspect, Finding finding) {
  suspect.kinds = {check_and_kind(finding.check, finding.kind)};
  suspects.push_back(std::move(suspect));
  findings.push_back(std::move(finding));
}

bool Assessment::has(std::string_view kind) const {
  return std::ranges::count(findings, kind, &Finding::kind) > 0;
}

bool Assessment::shows_corruption() const { return has("wrong-elements") || has("unwritten"); }

Margins margins_for(const Hardware& hardware) {
  // A link that has lost half its lanes takes twice the time.
  if (hardware.has_real_gpus()) return {.straggler = 1.25, .link = 1.5, .like = 1.25};
  return {.straggler = 3, .link = 4, .like = 3};
}

Finding hardware_finding(const char* kind, std::optional<int> rank, std::string message) {
  return {.check = Check::hardware, .kind = kind, .rank = rank, .message = std::move(message)};
}

const char* kind_of(const Tally& tally) {
  return tally.unwritten == tally.wrong ? "unwritten" : "wrong-elements";
}

void add(Tally& total, const Tally& more) {
  total.checks += more.checks;
  total.wrong += more.wrong;
  total.unwritten += more.unwritten;
  if (!total.first_wrong) total.first_wrong = more.first_wrong;
}

Suspect device_suspect(const Hardware& hardware, int rank) {
  return {Part::device, {rank}, name_device(hardware, rank)};
}

Suspect link_suspect(const Hardware& hardware, Pair ends) {
  return {Part::link,
          {ends.first, ends.second},
          fmt::format("between {} and {}", name_device(hardware, ends.first),
                      name_device(hardware, ends.second))};
}

Suspect host_suspect(const Host& host) { return {Part::host, host.ranks, host.name}; }

std::vector<Culprit> pin_links(const Hardware& hardware, Links bad) {
  std::vector<Culprit> culprits;
  pin_hosts(hardware, bad, culprits);
  while (!bad.empty()) {
    const auto peers = [&](const Device& device) { return count_peers(bad, device.rank); };
    const int rank = std::ranges::max_element(hardware.devices, {}, peers)->rank;
    if (count_peers(bad, rank) > 1) {
      const auto is_its = [&](const LinkFigures* link) { return touches(*link, rank); };
      culprits.push_back({device_suspect(hardware, rank), take(bad, is_its)});
    } else {
      const Pair ends = ends_of(*bad.front());
      const auto is_it = [&](const LinkFigures* link) { return ends_of(*link) == ends; };
      culprits.push_back({link_suspect(hardware, ends), take(bad, is_it)});
    }
  }
  return culprits;
}

std::vector<Suspect> gather_suspects(const std::map<Stage, Assessment>& stages) {
  // A collective shows only where wrong data ends up. A copy shows where it went wrong.
  const bool copies_tell =
      stages.contains(Stage::links) && stages.at(Stage::links).shows_corruption();
  std::vector<Suspect> all;
  for (const auto& [stage, assessment] : stages) {
    if (stage == Stage::collectives && copies_tell) continue;
    for (const Suspect& suspect : assessment.suspects) {
      const auto same = std::ranges::find_if(all, [&](const Suspect& each) {
        return each.part == suspect.part && each.ranks == suspect.ranks;
      });
      if (same == all.end()) {
        all.push_back(suspect);
      } else if (std::ranges::count(same->kinds, suspect.kinds.front()) == 0) {
        same->kinds.push_back(suspect.kinds.front());
      }
    }
  }
  return all;
}

}  // namespace rankcheck::validate
