#include "harness/results/known_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/catalog/toml_fields.h"

namespace rankcheck {
namespace {

constexpr std::size_t kMaxFileBytes = 1 << 20;
constexpr auto kRequired = TomlValue::Presence::required;

std::string read_reason(const TomlValue& value) {
  std::string reason = value.text();
  if (reason.starts_with(kReasonToFillIn)) {
    value.refuse(
        "this is still the placeholder of --write-known; say why the finding is acceptable, or "
        "remove the entry");
  }
  return reason;
}

/// One name is taken as it is, since a file's stem may have a comma.
std::vector<std::string> read_scenarios(const TomlValue& value) {
  if (!value.is_list()) return {value.line()};
  std::vector<std::string> names;
  for (const TomlValue& item : value.list("scenarios' names")) names.push_back(item.line());
  return names;
}

double read_bound(const TomlValue& value) {
  if (value.number() <= 0) value.expected("a number above 0, such as 0.05 for 5%");
  return value.number();
}

KnownDeviation read_entry(const TomlValue& table, const std::vector<Scenario>& scenarios) {
  KnownDeviation entry;
  entry.place = fmt::format("{}:{}", table.place().file, table.place().line);
  const auto narrow = [&](const TomlValue& value) {
    for (const std::string& name : entry.scenarios) {
      const auto scenario = std::ranges::find(scenarios, name, &Scenario::name);
      read_where(value, scenario == scenarios.end() ? nullptr : &*scenario, entry.where);
    }
  };
  table.read({
      {"scenario", [&](const auto& value) { entry.scenarios = read_scenarios(value); }, kRequired},
      {"check", [&](const TomlValue& value) { entry.check = value.choice<Check>(); }, kRequired},
      {"kind", [&](const auto& value) { entry.kind = read_kind(value, entry.check); }, kRequired},
      {"reason", [&](const auto& value) { entry.reason = read_reason(value); }, kRequired},
      {"where", narrow},
      {"error", [&](const auto& value) { entry.error = value.line(); }},
      {"max_relative_error",
       [&](const auto& value) { entry.max_relative_error = read_bound(value); }},
  });
  return entry;
}

}  // namespace

std::vector<KnownDeviation> read_known(const fs::path& file,
                                       const std::vector<Scenario>& scenarios) {
  const TomlValue root = TomlValue::load(file, kMaxFileBytes);
  check_format(root, "a file of known deviations", kKnownFormat);
  std::vector<KnownDeviation> known;
  const auto read_entries = [&](const TomlValue& list) {
    for (const TomlValue& table : list.list("tables, each under [[known]]")) {
      known.push_back(read_entry(table, scenarios));
    }
  };
  root.read({{"format", [](const TomlValue&) {}}, {"known", read_entries}});
  return known;
}

}  // namespace rankcheck
