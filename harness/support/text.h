// Small pieces of text: numbers to read, and parts of the messages that rankcheck writes.
#pragma once

#include <charconv>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "harness/support/files.h"

namespace rankcheck {

/// Such as "signal 11 (Segmentation fault)".
std::string signal_name(int signal);

/// Such as "exited with status 2" or "died of signal 9 (Killed)", from what `waitpid` gives.
std::string describe_status(int status);

/// Such as "rank 2" or "ranks 0, 2 to 5". `ranks` must be sorted.
std::string name_ranks(std::span<const int> ranks);

/// A line such as "ranks 0, 2: waiting" for each distinct activity. `activities` is by rank.
std::string describe_activities(std::span<const std::string> activities);

/// Such as "1 step" or "3 steps".
std::string count_of(std::size_t count, std::string_view noun);

/// Nothing unless all of `text` is one number, in decimal, that the type can hold.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value = 0;
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

/// The pieces that are not empty.
std::vector<std::string> split(std::string_view text, char separator);

/// The end of a log, without the last newline. It reads a bounded amount, and is empty if the
/// file is absent.
std::string last_lines(const fs::path& log, int count);

}  // namespace rankcheck
