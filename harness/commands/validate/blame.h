// What a stage makes of its figures, and the parts that it holds responsible.
#pragma once

#include <map>
#include <set>

#include "harness/findings/finding.h"
#include "harness/trace/stage_messages.h"

namespace rankcheck::validate {

struct Assessment {
  std::vector<Finding> findings;
  std::vector<std::string> gaps;  ///< What could not be judged. With any, the stage cannot pass.
  std::vector<Suspect> suspects;
  std::vector<std::string> notes;

  void blame(Suspect suspect, Finding finding);
  [[nodiscard]] bool has(std::string_view kind) const;
  /// Whether data or arithmetic came out wrong, as opposed to late.
  [[nodiscard]] bool shows_corruption() const;
};

/// How many times slower than its yardstick a part must be to fail. A GPU has its time to itself;
/// a CPU shares its caches, its memory and often its core.
struct Margins {
  double straggler;
  double link;
  double like;
};
Margins margins_for(const Hardware& hardware);

Finding hardware_finding(const char* kind, std::optional<int> rank, std::string message);

/// "unwritten" if that explains all the wrong elements, or else "wrong-elements".
const char* kind_of(const Tally& tally);

void add(Tally& total, const Tally& more);

Suspect device_suspect(const Hardware& hardware, int rank);
Suspect link_suspect(const Hardware& hardware, Pair ends);
Suspect host_suspect(const Host& host);

struct Culprit {
  Suspect suspect;
  std::vector<const LinkFigures*> links;  ///< The bad ones that it explains.
};

/// The fewest parts that explain the bad links: a host that all those between hosts have in common,
/// then each device that is bad with several peers, then the links that are left.
std::vector<Culprit> pin_links(const Hardware& hardware, std::vector<const LinkFigures*> bad);

/// Each part once, with all that is held against it.
std::vector<Suspect> gather_suspects(const std::map<Stage, Assessment>& stages);

}  // namespace rankcheck::validate
