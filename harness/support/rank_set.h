// Sets of ranks, or of rank counts, as files write them and as messages say them.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace rankcheck {

using RankSet = std::set<int>;

/// From `first` to `last`, both included.
RankSet rank_range(int first, int last);

/// Reads "A..B", "A.." (up to `highest`) or "A". Nothing if it is none of these, is empty, or
/// reaches beyond `lowest` or `highest`.
std::optional<RankSet> parse_rank_range(std::string_view text, int lowest, int highest);

/// "1 to 3, 8". A run that reaches `open_end` reads "2+".
std::string describe_numbers(const RankSet& numbers, std::optional<int> open_end = {});

/// "rank 2", "ranks 1 to 3", "ranks 0, 2", or "no rank".
std::string describe_ranks(const RankSet& ranks);

}  // namespace rankcheck
