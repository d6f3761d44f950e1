#include "harness/support/choices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "harness/support/errors.h"

namespace rankcheck {
namespace {

/// Levenshtein's, ignoring case.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  const auto fold = [](unsigned char letter) { return std::tolower(letter); };
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (fold(letter) == fold(to[i - 1]) ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    std::string item(text.substr(start, end - start));
    item.erase(item.find_last_not_of(' ') + 1).erase(0, item.find_first_not_of(' '));
    if (item.empty()) {
      throw UsageError(fmt::format("expected values with commas between them, found '{}'", text));
    }
    items.push_back(std::move(item));
    start = end + 1;
  }
  return items;
}

std::string unknown_name(std::string_view what, std::string_view name,
                         const std::vector<std::string_view>& choices) {
  std::string message = fmt::format("unknown {} '{}'", what, name);
  if (choices.empty()) return message + "; there are none to choose from";

  const auto distance = [&](std::string_view choice) { return edit_distance(name, choice); };
  const std::string_view nearest = std::ranges::min(choices, {}, distance);
  if (distance(nearest) <= std::max<std::size_t>(1, nearest.size() / 3)) {
    message += fmt::format(" (did you mean '{}'?)", nearest);
  }
  return fmt::format("{}; the choices are {}", message, fmt::join(choices, ", "));
}

}  // namespace rankcheck
