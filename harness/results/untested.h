// What a run has not tested because the trainer does not declare it, and how to declare it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/results/results.h"

namespace rankcheck {

/// What a trainer says that it supports.
struct Declaration {
  bool is_python = false;
  std::map<std::string, std::vector<std::string>> lists = {};  ///< By names such as "features".
};

/// A row for each strategy, precision and feature, with the scenarios that need it. With a
/// `declaration`, also the line of code that declares them all. Empty if nothing is left.
std::string describe_untested(const Results& results,
                              const std::optional<Declaration>& declaration);

}  // namespace rankcheck
