#include <fmt/format.h>

#include <iostream>

#include "harness/catalog/catalog.h"
#include "harness/cli/commands.h"
#include "harness/results/text.h"
#include "harness/support/layout.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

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

Conclusion list_scenarios(bool as_json) {
  const std::vector<Scenario> catalog = read_catalog(catalog_folder());
  std::cout << (as_json ? as_array(catalog) : as_table(catalog));
  return Conclusion::passed;
}

class ListCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.summary = "List the catalog's scenarios";
    arguments.flag("--json", "Print an array of name, family, summary, source and faults", json_);
  }
  int run(const Invocation&) override {
    return exit_status([&] { return list_scenarios(json_); });
  }

 private:
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_list_command() { return std::make_unique<ListCommand>(); }

}  // namespace rankcheck
