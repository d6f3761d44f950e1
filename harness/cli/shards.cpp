#include "harness/cli/shards.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "harness/support/errors.h"
#include "harness/support/text.h"

namespace rankcheck {

std::set<std::string> other_shards(const std::vector<Case>& cases, Shard shard) {
  if (std::cmp_greater(shard.index, cases.size())) {
    throw UsageError(fmt::format("--shard: the run has {}, so shard {}/{} would be empty",
                                 count_of(cases.size(), "case"), shard.index, shard.count));
  }
  // Dealt like cards, in an order that gives each shard its part of each backend, which a machine
  // may lack, and of each rank count, which decides what a case costs.
  std::vector<std::tuple<Backend, int, std::string>> deck;
  deck.reserve(cases.size());
  for (const Case& one : cases) deck.emplace_back(one.point.backend, one.point.ranks, one.id());
  std::ranges::sort(deck);
  std::set<std::string> others;
  for (int card = 0; std::cmp_less(card, deck.size()); ++card) {
    if (card % shard.count != shard.index - 1) others.insert(std::get<std::string>(deck[card]));
  }
  return others;
}

}  // namespace rankcheck
