#include "harness/checks/consistency/order.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

namespace rankcheck::watch {
namespace {

constexpr std::size_t kMostDifferences = 64;

template <class Set>
Set only_in(const Set& first, const Set& second) {
  Set result;
  std::ranges::set_difference(first, second, std::inserter(result, result.end()));
  return result;
}

}  // namespace

void OrderChecks::add(const CallsByRank& calls) {
  const auto& [first_rank, first] = *calls.begin();
  if (first.is_transfer()) return;
  findings_.judge(Check::collectives);
  for (const auto& [rank, own] : calls) compare(first_rank, first, rank, own);
}

void OrderChecks::compare(int first_rank, const Collective& first, int rank,
                          const Collective& own) {
  if (own.operation != "all_reduce" && own.operation != "reduce" && own.labels.empty()) return;
  const auto marks = [](const Collective& call) {
    Marks all(call.labels.begin(), call.labels.end());
    all.emplace("", std::hash<Source>()(call.source));
    return all;
  };
  const Difference now{.rank = rank,
                       .step = own.steps_done,
                       .only_first = only_in(marks(first), marks(own)),
                       .only_own = only_in(marks(own), marks(first)),
                       .source = own.source,
                       .first_source = first.source};
  if (now.only_own.empty()) return;
  const auto meet = [](const Marks& a, const Marks& b) { return only_in(a, b).size() < a.size(); };
  std::deque<Difference>& differences = differences_[{own.group, own.members}];
  std::erase_if(differences, [&](const Difference& each) { return each.step != now.step; });
  // In a longer permutation, the two halves of the crossing are at different calls.
  for (const Difference& earlier : differences) {
    const bool has_crossed = earlier.rank == rank && meet(earlier.only_first, now.only_own) &&
                             std::ranges::any_of(differences, [&](const Difference& each) {
                               return each.rank == rank && meet(each.only_own, now.only_first);
                             });
    if (!has_crossed) continue;
    const auto swapped = std::ranges::find_if(
        earlier.only_first, [&](const auto& mark) { return now.only_own.contains(mark); });
    findings_.note(
        {.check = Check::collectives,
         .kind = "order",
         .rank = rank,
         .step = now.step,
         .message =
             fmt::format("issues its calls of {} in another order than rank {}, so unrelated "
                         "values are combined",
                         own.signature(), first_rank),
         .detail =
             swapped->first.empty()
                 ? fmt::format("its call at {} meets the one at {}", earlier.source.value_or("?"),
                               earlier.first_source.value_or("?"))
                 : fmt::format("the variable `{}` takes its values in another order",
                               swapped->first),
         .likely = "reduce in one order on all ranks: sort the keys, and never loop over a set",
         .source = earlier.source});
  }
  if (differences.size() < kMostDifferences) differences.push_back(now);
}

}  // namespace rankcheck::watch
