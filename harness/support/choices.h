// Names in a file or on the command line: a list of them, and the message for one that is not
// valid.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rankcheck {

/// Splits at commas, and drops the spaces around each item. Throws UsageError if one is empty.
std::vector<std::string> split_list(std::string_view text);

/// "unknown backend 'glo' (did you mean 'gloo'?); the choices are gloo, virtual, ..."
std::string unknown_name(std::string_view what, std::string_view name,
                         const std::vector<std::string_view>& choices);

template <class Range>
std::string unknown_name(std::string_view what, std::string_view name, const Range& choices) {
  return unknown_name(what, name, std::vector<std::string_view>(choices.begin(), choices.end()));
}

}  // namespace rankcheck
