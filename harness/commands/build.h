// `rankcheck build`: compiles ahead of time what another command would when it first needs it.
#pragma once

#include <string>
#include <vector>

#include "harness/launch/parts.h"

namespace rankcheck {

struct BuildOptions {
  std::vector<std::string> parts;  ///< Empty for all.
  NamedPython python;
  bool afresh = false;
  bool as_json = false;
};

/// Returns the exit status.
int build_parts(const BuildOptions& options);

}  // namespace rankcheck
