#include "harness/catalog/toml_fields.h"

#include <limits>
#include <utility>

namespace rankcheck {
namespace {

std::vector<std::string> read_variant_names(const TomlValue& list, const Scenario* scenario) {
  if (scenario != nullptr && !scenario->has_variants()) {
    list.refuse("the scenario has no [variants]");
  }
  const auto names = read_set<std::string>(list, "variants' names", [&](const TomlValue& item) {
    if (scenario == nullptr) return item.line();
    const std::vector<std::string>& all = scenario->matrix.variants;
    return item.one_of("variant", {all.begin(), all.end()});
  });
  return {names.begin(), names.end()};
}

}  // namespace

void check_format(const TomlValue& root, std::string_view kind_of_file, int format) {
  const TomlValue* value = root.find("format");
  if (value == nullptr) {
    root.refuse(fmt::format("{} starts with 'format = {}'", kind_of_file, format));
  }
  if (const int found = value->integer(1, std::numeric_limits<int>::max()); found != format) {
    value->refuse(
        fmt::format("format {} needs a newer rankcheck; this one reads format {}", found, format));
  }
}

RankSet read_ranks(const TomlValue& value, int lowest, int highest) {
  const std::string rule = fmt::format(
      R"(integers from {} to {}, or a range of them as "2..4", "2.." or "2")", lowest, highest);
  RankSet ranks;
  for (const TomlValue& item : value.items(rule)) {
    const std::optional<RankSet> more = item.is_text()
                                            ? parse_rank_range(item.text(), lowest, highest)
                                            : RankSet{item.integer(lowest, highest)};
    if (!more) item.expected("a list of " + rule);
    for (const int rank : *more) {
      if (!ranks.insert(rank).second) item.expected("each value once");
    }
  }
  return ranks;
}

void read_where(const TomlValue& table, const Scenario* scenario, Matrix& where) {
  table.read({
      {"variant", [&](const auto& value) { where.variants = read_variant_names(value, scenario); }},
      {"strategy", axis(where.strategies)},
      {"backend", axis(where.backends)},
      {"ranks", rank_counts(where.ranks)},
      {"precision", axis(where.precisions)},
  });
}

std::string read_kind(const TomlValue& value, Check check) {
  // No check reports this kind, but stored files may name it.
  if (check == Check::checkpoint && value.is_text() && value.text() == "unexpected")
    return value.text();
  return value.one_of(fmt::format("{} kind", name_of(check)), kinds_of(check));
}

}  // namespace rankcheck
