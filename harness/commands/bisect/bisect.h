// `rankcheck bisect`: the two ends, the search, and what it prints.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/commands/bisect/trials.h"
#include "harness/launch/channel.h"

namespace rankcheck::bisect {

struct BisectOptions {
  static constexpr const char* kDefaultOut = "rankcheck-bisect";

  std::string good;
  std::string bad;
  std::optional<fs::path> repo;
  std::optional<std::string> build;
  Seconds build_limit{3600};
  std::optional<std::string> package;  ///< Search its releases, and not commits.
  std::optional<fs::path> out;
  std::vector<std::string> words;  ///< The inner command, as typed.
  bool no_config = false;          ///< It has --no-config.
  /// The inner command, with the defaults of the working folder's rankcheck.toml or without.
  std::function<InnerCommand(bool with_config)> spell_out;
};

/// Returns the exit status. It is 0 if the first bad revision is found, which then ends the output.
int find_first_bad(const BisectOptions& options);

}  // namespace rankcheck::bisect
