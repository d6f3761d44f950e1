// What a bisection searches: the commits of a repository, or the releases of a package.
#pragma once

#include <set>
#include <stdexcept>
#include <string>
#include <vector>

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

/// A revision cannot be judged: it cannot be checked out, built or installed.
class NoVerdict : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The same, for a reason that the user can mend: there is no such trainer, or other code ran.
class Refusal : public NoVerdict {
 public:
  using NoVerdict::NoVerdict;
};

}  // namespace rankcheck::bisect
