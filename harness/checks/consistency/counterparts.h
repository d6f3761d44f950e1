// Finds, for each parameter of one rank's optimizer, the one that it may equal on another rank.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "harness/trace/script_events.h"

namespace rankcheck::watch {

/// For each of `first`'s parameters, an index among `second`'s: that of the one with its name and
/// shape or, failing that, of one with its shape and its random values.
std::vector<std::optional<std::size_t>> find_counterparts(const Step& first, const Step& second);

}  // namespace rankcheck::watch
