#include "harness/commands/shortfalls.h"

#include <fmt/format.h>
#include <utility>

#include "harness/catalog/catalog.h"
#include "harness/support/text.h"

namespace rankcheck {

std::vector<NamedScenarios> name_scenarios(const std::vector<std::string>& arguments,
                                           const std::vector<Scenario>& selected) {
  std::vector<NamedScenarios> named;
  for (const std::string& argument : std::set(arguments.begin(), arguments.end())) {
    NamedScenarios& each = named.emplace_back();
    const bool is_file = names_scenario_file(argument);
    each.name = is_file ? fs::path(argument).stem().string() : argument;
    for (const Scenario& scenario : selected) {
      if (scenario.name == each.name ||
          (!is_file && scenario.built_in && scenario.family == each.name)) {
        each.members.insert(scenario.name);
        each.has_faults |= !scenario.faults.empty();
      }
    }
  }
  return named;
}

std::vector<std::string> find_shortfalls(const std::vector<CaseResult>& planned,
                                         const SharedOptions& options) {
  std::vector<std::string> shortfalls;
  const auto require = [&](const std::string& what, const auto& is_meant,
                           std::string why = "the other options leave it no case") {
    bool is_planned = false;
    for (const CaseResult& result : planned) {
      if (!is_meant(result)) continue;
      if (result.verdict != Verdict::skip) return true;
      if (!std::exchange(is_planned, true)) why = result.reason.value_or("");
    }
    shortfalls.push_back(fmt::format("{}: {}", what, why));
    return false;
  };
  const auto require_each = [&](const auto& values, auto axis, std::string_view preposition) {
    for (const auto& value : values) {
      require(fmt::format("no case ran {} {}", preposition, value),
              [&](const CaseResult& result) { return result.*axis == value; });
    }
  };
  constexpr const char* kNoCase = "this machine or the other options leave it no case";

  for (const NamedScenarios& named : options.named_scenarios) {
    const auto is_member = [&](const CaseResult& each) {
      return named.members.contains(each.scenario);
    };
    const bool runs = require(fmt::format("no case of {} ran", named.name), is_member, kNoCase);
    if (runs && named.has_faults && options.needs_faults) {
      require(
          fmt::format("no fault of {} was tried", named.name),
          [&](const CaseResult& each) { return is_member(each) && each.fault; },
          "none is said to show or to hide at these points");
    }
  }
  require_each(options.axes.variants, &CaseResult::variant, "of the variant");
  require_each(options.axes.strategies, &CaseResult::strategy, "under");
  require_each(options.axes.backends, &CaseResult::backend, "on");
  for (const int ranks : options.axes.ranks) {
    require("no case ran at " + count_of(ranks, "rank"),
            [=](const CaseResult& result) { return result.ranks == ranks; });
  }
  require_each(options.axes.precisions, &CaseResult::precision, "in");
  if (shortfalls.empty()) {
    require(
        "no case ran",
        [&](const CaseResult& result) { return !options.deselected.contains(result.id); }, kNoCase);
  }
  return shortfalls;
}

}  // namespace rankcheck
