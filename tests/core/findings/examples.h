// An example of every kind of finding: a sound record, and a change to it that produces that kind.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "harness/findings/finding.h"

namespace rankcheck {

/// Judges the record with its change, or without.
using Example = std::function<std::vector<Finding>(bool is_changed)>;
/// By "check/kind".
using Examples = std::map<std::string, Example>;

Examples run_examples();
Examples watch_examples();
Examples compare_examples();
Examples validate_examples();
Examples stream_examples();

inline Examples joined(std::vector<Examples> parts) {
  Examples all;
  for (Examples& part : parts) all.merge(part);
  return all;
}

}  // namespace rankcheck
