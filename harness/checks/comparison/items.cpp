#include "harness/checks/comparison/items.h"

#include <algorithm>
#include <map>
#include <string_view>

namespace rankcheck::compare {

std::vector<Mismatch> mismatches_by_name(const Items& expected, const Items& observed) {
  std::multimap<std::string_view, const Item*> candidates;
  for (const Item& each : observed) candidates.emplace(each.name, &each);
  std::vector<Mismatch> found;
  for (const Item& due : expected) {
    const auto [first, last] = candidates.equal_range(due.name);
    const auto equal = std::find_if(
        first, last, [&](const auto& entry) { return entry.second->digest == due.digest; });
    if (equal == last) found.push_back({&due, first == last ? nullptr : first->second});
  }
  return found;
}

bool same_digests(const Items& first, const Items& second) {
  return std::ranges::equal(first, second, {}, &Item::digest, &Item::digest);
}

}  // namespace rankcheck::compare
