// --like: holds this machine's figures against those of one that has been accepted.
#pragma once

#include "harness/commands/validate/blame.h"
#include "harness/support/files.h"

namespace rankcheck::validate {

struct Accepted {
  fs::path file;
  std::string rankcheck;  ///< The version that measured it.
  Hardware hardware;
};

/// `path` is a results.json or its folder. Throws UsageError unless it is of a `validate` that
/// passed.
Accepted read_accepted(const fs::path& path);

/// Throws UsageError unless it has figures for these stages, on this backend and these ranks.
void require_comparable(const Accepted& accepted, Backend backend, int ranks,
                        const std::set<Stage>& stages);

/// A transfer that is slow while the machine is `busy` is a gap, and not a finding.
void compare_bandwidth(Stage stage, const Hardware& hardware, const Accepted& accepted, bool busy,
                       Assessment& assessment);

/// `rankcheck` is this version, whose workloads may not be those of another.
void compare_arithmetic(const Hardware& hardware, const Accepted& accepted,
                        const std::string& rankcheck, Assessment& assessment);

}  // namespace rankcheck::validate
