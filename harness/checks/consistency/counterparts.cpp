#include "harness/checks/consistency/counterparts.h"

#include <deque>
#include <map>

namespace rankcheck::watch {

std::vector<std::optional<std::size_t>> find_counterparts(const Step& first, const Step& second) {
  std::vector<std::optional<std::size_t>> counterparts(first.of->parameters.size());
  std::vector<bool> is_taken(second.of->parameters.size());
  // Two models in one optimizer may use the same names. Those are paired in their order.
  const auto pair_by = [&](const auto& key_of) {
    std::map<decltype(key_of(first, 0)), std::deque<std::size_t>> candidates;
    for (std::size_t i = 0; i < is_taken.size(); ++i) {
      if (!is_taken[i]) candidates[key_of(second, i)].push_back(i);
    }
    for (std::size_t i = 0; i < counterparts.size(); ++i) {
      const auto key = key_of(first, i);
      if (counterparts[i] || !key || candidates[key].empty()) continue;
      counterparts[i] = candidates[key].front();
      is_taken[*counterparts[i]] = true;
      candidates[key].pop_front();
    }
  };
  pair_by([](const Step& step, std::size_t i) {
    return std::optional(std::pair(step.parameter(i).name, step.parameter(i).shape));
  });
  pair_by([](const Step& step, std::size_t i) {
    const Parameter& parameter = step.parameter(i);
    return parameter.random && i < step.before.size()
               ? std::optional(std::pair(step.before[i], parameter.shape))
               : std::nullopt;
  });
  return counterparts;
}

}  // namespace rankcheck::watch
