#include "harness/catalog/catalog.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "harness/catalog/scenario_file.h"
#include "harness/support/choices.h"
#include "harness/support/errors.h"

namespace rankcheck {
namespace {

/// Results know a scenario by its name alone, so a name stands for one file.
void add_scenario(std::vector<Scenario>& scenarios, Scenario scenario) {
  const auto namesake = std::ranges::find(scenarios, scenario.name, &Scenario::name);
  if (namesake == scenarios.end()) {
    scenarios.push_back(std::move(scenario));
  } else if (!fs::equivalent(namesake->file, scenario.file)) {
    throw UsageError(fmt::format("two scenarios are named '{}': {} and {}; rename one file",
                                 scenario.name, namesake->file.string(), scenario.file.string()));
  }
}

/// What `rankcheck run train.py` means is one of two other commands.
void refuse_program(const std::string& argument) {
  const bool is_executable = argument.find('/') != std::string::npos &&
                             !argument.ends_with(".toml") &&
                             ::access(argument.c_str(), X_OK) == 0 && fs::is_regular_file(argument);
  if (!is_executable && !argument.ends_with(".py") && !argument.ends_with(".sh")) return;
  throw UsageError(fmt::format(
      "{0} is a program, not a scenario. For a trainer that is written for rankcheck, use "
      "`rankcheck run --trainer {0}`; for a training script as it is, `rankcheck watch -- {1}{0}`",
      argument, argument.ends_with(".py") ? "python " : ""));
}

[[noreturn]] void refuse_name(const std::string& name, const std::vector<Scenario>& catalog) {
  std::set<std::string_view> choices;
  for (const Scenario& scenario : catalog) choices.insert({scenario.name, scenario.family});
  throw UsageError(unknown_name("scenario or family", name, choices) +
                   ", or the path of a .toml file");
}

}  // namespace

bool names_scenario_file(const std::string& argument) {
  return argument.ends_with(".toml") || argument.find('/') != std::string::npos;
}

std::vector<Scenario> read_catalog(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code unreadable;
  for (const fs::directory_entry& family : fs::directory_iterator(folder, unreadable)) {
    if (!family.is_directory()) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(family)) {
      const fs::path& file = entry.path();
      const bool hidden = file.filename().string().starts_with('.');
      if (file.extension() == ".toml" && !hidden) files.insert(file);
    }
  }
  if (files.empty()) throw HarnessError("the catalog is missing from " + folder.string());

  std::vector<Scenario> catalog;
  for (const fs::path& file : files) {
    Scenario scenario = read_scenario(file);
    if (scenario.source.empty() || scenario.story.empty()) {
      throw UsageError(file.string() + ":1: a scenario of the catalog needs 'source' and 'story'");
    }
    scenario.built_in = true;
    add_scenario(catalog, std::move(scenario));
  }
  for (const Scenario& scenario : catalog) {
    if (std::ranges::find(catalog, scenario.name, &Scenario::family) != catalog.end()) {
      throw UsageError(scenario.file.string() + " has the name of a family; rename it");
    }
  }
  return catalog;
}

std::vector<Scenario> select_scenarios(const std::vector<std::string>& arguments,
                                       const fs::path& folder) {
  if (arguments.empty()) return read_catalog(folder);
  std::ranges::for_each(arguments, refuse_program);

  std::vector<Scenario> catalog;
  if (!std::ranges::all_of(arguments, names_scenario_file)) catalog = read_catalog(folder);

  std::vector<Scenario> selected;
  for (const std::string& argument : arguments) {
    if (names_scenario_file(argument)) {
      add_scenario(selected, read_scenario(argument));
      continue;
    }
    const auto is_meant = [&](const Scenario& scenario) {
      return scenario.name == argument || scenario.family == argument;
    };
    if (std::ranges::none_of(catalog, is_meant)) refuse_name(argument, catalog);
    for (const Scenario& scenario : catalog) {
      if (is_meant(scenario)) add_scenario(selected, scenario);
    }
  }
  return selected;
}

}  // namespace rankcheck
