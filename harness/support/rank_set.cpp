#include "harness/support/rank_set.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

#include "harness/support/text.h"

namespace rankcheck {

RankSet rank_range(int first, int last) {
  RankSet ranks;
  for (int rank = first; rank <= last; ++rank) ranks.insert(rank);
  return ranks;
}

std::optional<RankSet> parse_rank_range(std::string_view text, int lowest, int highest) {
  const std::size_t dots = text.find("..");
  const std::optional<int> first = parse_number<int>(text.substr(0, dots));
  std::optional<int> last = first;
  if (dots != std::string_view::npos) {
    const std::string_view rest = text.substr(dots + 2);
    last = rest.empty() ? highest : parse_number<int>(rest);
  }
  if (!first || !last || *first < lowest || *first > *last || *last > highest) return std::nullopt;
  return rank_range(*first, *last);
}

std::string describe_numbers(const RankSet& numbers, std::optional<int> open_end) {
  std::vector<std::string> runs;
  for (const int first : numbers) {
    if (numbers.contains(first - 1)) continue;
    int last = first;
    while (numbers.contains(last + 1)) ++last;
    if (last == first) {
      runs.push_back(fmt::format("{}", first));
    } else if (last == open_end) {
      runs.push_back(fmt::format("{}+", first));
    } else {
      runs.push_back(fmt::format("{}{}{}", first, last == first + 1 ? ", " : " to ", last));
    }
  }
  return fmt::to_string(fmt::join(runs, ", "));
}

std::string describe_ranks(const RankSet& ranks) {
  return ranks.empty() ? "no rank" : name_ranks(std::vector(ranks.begin(), ranks.end()));
}

}  // namespace rankcheck
