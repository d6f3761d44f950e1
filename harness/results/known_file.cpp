#include "harness/results/known_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/catalog/toml_fields.h"
#include "harness/results/text.h"

namespace rankcheck {
namespace {

constexpr int kKnownFormat = 1;
constexpr std::size_t kMaxFileBytes = 1 << 20;
constexpr std::size_t kMostCommentBytes = 200;
constexpr std::string_view kPlaceholder = "TODO: say why this is acceptable";
constexpr auto kRequired = TomlValue::Presence::required;

std::string read_reason(const TomlValue& value) {
  std::string reason = value.text();
  if (reason.starts_with(kPlaceholder)) {
    value.refuse(
        "this is still the placeholder of --write-known; say why the finding is acceptable, or "
        "remove the entry");
  }
  return reason;
}

KnownDeviation read_entry(const TomlValue& table, const std::vector<Scenario>& scenarios) {
  KnownDeviation entry;
  entry.place = fmt::format("{}:{}", table.place().file, table.place().line);
  const auto narrow = [&](const TomlValue& value) {
    const auto scenario = std::ranges::find(scenarios, entry.scenario, &Scenario::name);
    read_where(value, scenario == scenarios.end() ? nullptr : &*scenario, entry.where);
  };
  table.read({
      {"scenario", [&](const auto& value) { entry.scenario = value.line(); }, kRequired},
      {"check", [&](const TomlValue& value) { entry.check = value.choice<Check>(); }, kRequired},
      {"kind", [&](const auto& value) { entry.kind = read_kind(value, entry.check); }, kRequired},
      {"reason", [&](const auto& value) { entry.reason = read_reason(value); }, kRequired},
      {"where", narrow},
      {"error", [&](const auto& value) { entry.error = value.line(); }},
  });
  return entry;
}

/// A trainer's words must not get out of the comment, or make the file invalid.
std::string comment(std::string_view text) {
  return "# " + printable(text.substr(0, std::min(text.find_first_of("\r\n"), kMostCommentBytes)));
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

std::string draft_known(const std::vector<CaseResult>& cases) {
  std::string text = fmt::format("format = {}\n", kKnownFormat);
  std::set<std::string> entries;
  for (const CaseResult& result : cases) {
    for (const Finding& finding : result.all_findings()) {
      if (result.known.contains(check_and_kind(finding.check, finding.kind))) continue;
      // A JSON string is a TOML string too.
      const std::string entry =
          fmt::format("[[known]]\nscenario = {}\ncheck = \"{}\"\nkind = \"{}\"\nreason = \"{}\"\n",
                      to_text(result.scenario), name_of(finding.check), finding.kind, kPlaceholder);
      if (!entries.insert(entry).second) continue;
      text += fmt::format("\n{}\n{}\n{}", comment("First in " + result.id + ":"),
                          comment(finding.message), entry);
    }
  }
  return text;
}

}  // namespace rankcheck
