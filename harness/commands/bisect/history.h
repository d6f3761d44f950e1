// What a bisection searches: the commits of a repository, or the releases of a package.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "harness/commands/revisions/errors.h"

namespace rankcheck::bisect {

/// A commit's full hash, or a release's version.
using Revision = std::string;

/// What is known so far.
struct Bounds {
  Revision bad;
  std::vector<Revision> good;
  std::set<Revision> skipped = {};
};

class History {
 public:
  virtual ~History() = default;

  /// The two ends that the user gave.
  [[nodiscard]] virtual Bounds ends() const = 0;

  /// What leads to the bad revision and to no good one, with the bad one first.
  [[nodiscard]] virtual std::vector<Revision> suspects(const Bounds& bounds) const = 0;

  /// The suspect to try next. There must be one that is neither skipped nor the bad one.
  [[nodiscard]] virtual Revision choose(const Bounds& bounds) const = 0;

  [[nodiscard]] virtual std::vector<Revision> parents(const Revision& revision) const = 0;
};

using revisions::NoVerdict;
using revisions::Refusal;

}  // namespace rankcheck::bisect
