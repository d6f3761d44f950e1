#include "harness/commands/catalog.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iostream>

#include "harness/catalog/catalog.h"
#include "harness/commands/exit_status.h"
#include "harness/commands/run/cases.h"
#include "harness/job/job_json.h"
#include "harness/job/limits.h"
#include "harness/job/parallel_rules.h"
#include "harness/results/case_text.h"
#include "harness/results/text.h"
#include "harness/support/layout.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

constexpr std::size_t kWidth = 96;

std::string filled(std::string_view text, std::size_t width = kWidth) {
  return fmt::to_string(fmt::join(fill_paragraphs(text, width), "\n"));
}

std::string item(std::string_view label, std::string_view text) {
  return labelled(label, filled(text, kWidth - kLabelledIndent));
}

template <NamedEnum Enum>
std::string names_of(const std::set<Enum>& values) {
  std::vector<std::string_view> names(values.size());
  std::ranges::transform(values, names.begin(), name_of<Enum>);
  return fmt::to_string(fmt::join(names, ", "));
}

/// The axes on which `region` leaves out a value of `whole`.
std::string describe_region(const Matrix& region, const Matrix& whole) {
  std::vector<std::string> parts;
  if (region.variants.size() < whole.variants.size()) {
    parts.push_back(fmt::format("variant {}", fmt::join(region.variants, ", ")));
  }
  const auto add = [&](const auto& values, const auto& all, const std::string& text) {
    if (!std::ranges::includes(values, all)) parts.push_back(text);
  };
  add(region.strategies, whole.strategies, names_of(region.strategies));
  add(region.backends, whole.backends, names_of(region.backends));
  add(region.ranks, whole.ranks,
      describe_numbers(region.ranks, kMaxRanks) +
          (region.ranks == RankSet{1} ? " rank" : " ranks"));
  add(region.precisions, whole.precisions, names_of(region.precisions));
  return parts.empty() ? "everywhere" : fmt::format("at {}", fmt::join(parts, "; "));
}

/// The keys in which `job` differs from `base`, as a scenario file would set them.
std::string describe_settings(const Job& job, Job base) {
  std::vector<std::string> settings;
  if (job.validation && !base.validation) {
    settings.emplace_back("with validation");
    base.validation.emplace();
  }
  if (job.checkpoint && !base.checkpoint) {
    settings.emplace_back("with checkpoints");
    base.checkpoint.emplace();
  }
  if (job.sharding && !base.sharding) {
    settings.emplace_back("with a sharded optimizer");
    base.sharding.emplace();
  }
  if (job.parallel && !base.parallel) base.parallel.emplace();
  const Json before = Json(base).flatten();
  const Json after = Json(job).flatten();
  for (const auto& [pointer, value] : after.items()) {
    if (before.contains(pointer) && before.at(pointer) == value) continue;
    std::string key = pointer.substr(1);
    std::ranges::replace(key, '/', '.');
    const bool is_all = key.find("parallel.") != std::string::npos && value == kAllRanks;
    settings.push_back(fmt::format("{}={}", key, to_text(is_all ? Json("all") : value)));
  }
  return settings.empty() ? "the defaults" : fmt::to_string(fmt::join(settings, ", "));
}

std::string describe_disruption(const Disruption& disruption) {
  std::string victim = disruption.strikes_a_save() ? "each rank" : "the last rank";
  if (disruption.rank) victim = fmt::format("rank {}", *disruption.rank);
  std::string moment = disruption.strikes_a_save()
                           ? "the save after " + count_of(disruption.step, "step")
                           : fmt::format("step {}", disruption.step);
  if (disruption.collective)
    moment = fmt::format("collective {} of {}", *disruption.collective, moment);
  return fmt::format("{} strikes {} in {}", name_of(disruption.kind), victim, moment);
}

std::string describe_matrix(const Scenario& scenario) {
  const Matrix& matrix = scenario.matrix;
  std::string text = "Job and matrix\n" + item("job", describe_settings(scenario.job, Job()));
  if (scenario.disruption) text += item("disruption", describe_disruption(*scenario.disruption));
  for (const std::string& name : matrix.variants) {
    if (name.empty()) continue;
    const JobTable& table = scenario.jobs.at(name);
    std::vector<std::string> changes;
    if (Json(table.settings()) != Json(scenario.job)) {
      changes.push_back(describe_settings(table.settings(), scenario.job));
    }
    if (Json(table.disruption()) != Json(scenario.disruption)) {
      changes.push_back(describe_disruption(table.disruption().value()));
    }
    if (changes.empty()) changes.emplace_back("the job itself");
    text += item("variant", fmt::format("{}: {}", name, fmt::join(changes, "; ")));
  }
  return text + item("strategy", names_of(matrix.strategies)) +
         item("backend", names_of(matrix.backends)) +
         item("ranks", describe_numbers(matrix.ranks)) +
         item("precision", names_of(matrix.precisions));
}

std::string describe_expectation(const Expectation& expected, const Matrix& whole) {
  std::string text = fmt::format("{}, as {}", describe_region(expected.where, whole),
                                 check_and_kind(expected.check, expected.kind));
  if (expected.on_ranks) {
    text += fmt::format(" on rank{} {}", expected.on_ranks->size() == 1 ? "" : "s",
                        describe_numbers(*expected.on_ranks, kMaxRanks - 1));
  }
  if (expected.error) return fmt::format("{}: \"{}\"", text, *expected.error);
  const auto kind = std::ranges::find_if(all_kinds(), [&](const Kind& each) {
    return each.check == expected.check && each.name == expected.kind;
  });
  return fmt::format("{}. {}.", text, kind->meaning);
}

/// The point with the fewest ranks at which the fault shows, without a GPU if there is one.
Point smallest_trigger(const Scenario& scenario, const FaultSpec& fault) {
  std::vector<Point> points = scenario.matrix.points();
  std::erase_if(points, [&](const Point& point) {
    return fault.expected_at(point).value_or(std::vector<Expectation>()).empty();
  });
  return std::ranges::min(points, {}, [](const Point& point) {
    return std::pair(point.backend == Backend::nccl || point.backend == Backend::gloo_cuda,
                     point.ranks);
  });
}

std::string describe_fault(const Scenario& scenario, const FaultSpec& fault) {
  std::string text = fmt::format("Fault {}\n", fault.name) + item("broken", fault.summary);
  if (!fault.source.empty()) text += item("source", fault.source);
  for (const Expectation& expected : fault.shows) {
    text += item("shows", describe_expectation(expected, scenario.matrix));
  }
  for (const Matrix& where : fault.hides) {
    text += item("hides", describe_region(where, scenario.matrix));
  }
  Case trigger{.scenario = &scenario, .point = smallest_trigger(scenario, fault)};
  trigger.fault = fault.name;
  return text + item("fix", fault.fix) + labelled("see it", run_alone(trigger, SharedOptions()));
}

std::string describe_scenario(const Scenario& scenario) {
  std::vector<std::string> sections = {
      filled(fmt::format("{} ({}): {}", scenario.name, scenario.family, scenario.summary)) + "\n"};
  if (!scenario.story.empty()) sections.push_back(filled(scenario.story) + "\n");
  if (!scenario.source.empty()) sections.push_back(filled("Source: " + scenario.source) + "\n");
  sections.push_back(describe_matrix(scenario));
  for (const FaultSpec& fault : scenario.faults) {
    sections.push_back(describe_fault(scenario, fault));
  }
  return fmt::to_string(fmt::join(sections, "\n"));
}

std::string as_array(const std::vector<Scenario>& catalog) {
  Json array = Json::array();
  for (const Scenario& scenario : catalog) {
    Json faults = Json::array();
    for (const FaultSpec& fault : scenario.faults) faults.push_back(fault.name);
    array.push_back({{"name", scenario.name},
                     {"family", scenario.family},
                     {"summary", scenario.summary},
                     {"source", scenario.source},
                     {"faults", faults}});
  }
  return to_text(array, 2) + "\n";
}

std::string as_table(const std::vector<Scenario>& catalog) {
  const auto row = [](const Scenario& scenario) {
    return TableRow{scenario.name, count_of(scenario.faults.size(), "fault"), scenario.summary};
  };
  Columns columns;
  for (const Scenario& scenario : catalog) columns.measure(row(scenario));

  std::string text;
  std::string_view family;
  for (const Scenario& scenario : catalog) {
    if (family != scenario.family)
      text += fmt::format("{}{}\n", text.empty() ? "" : "\n", scenario.family);
    family = scenario.family;
    text += fmt::format("  {}\n", columns.line(row(scenario)));
  }
  return printable(text);
}

}  // namespace

int list_scenarios(bool as_json) {
  return exit_status([&] {
    const std::vector<Scenario> catalog = read_catalog(catalog_folder());
    std::cout << (as_json ? as_array(catalog) : as_table(catalog));
    return Conclusion::passed;
  });
}

int explain_scenarios(const std::string& name) {
  return exit_status([&] {
    std::vector<std::string> pages;
    for (const Scenario& each : select_scenarios({name}, catalog_folder())) {
      pages.push_back(describe_scenario(each));
    }
    std::cout << printable(fmt::to_string(fmt::join(pages, "\n\n")));
    return Conclusion::passed;
  });
}

}  // namespace rankcheck
