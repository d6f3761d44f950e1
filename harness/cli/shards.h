// --shard: one of several machines' part of a matrix.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "harness/cli/cases.h"
#include "harness/cli/options.h"

namespace rankcheck {

/// The ids of the cases that other shards run. They depend on the set of cases alone: not on its
/// order, the trainer or the machine. Throws UsageError if this shard would be empty.
std::set<std::string> other_shards(const std::vector<Case>& cases, Shard shard);

}  // namespace rankcheck
