// Keys that scenario files and files of known deviations share.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "harness/catalog/scenario.h"
#include "harness/catalog/toml_value.h"
#include "harness/job/limits.h"

namespace rankcheck {

/// Comes before all else, since a newer format may have keys that this reader would call unknown.
/// `kind_of_file` is such as "a scenario file".
void check_format(const TomlValue& root, std::string_view kind_of_file, int format);

template <class Value>
std::set<Value> read_set(const TomlValue& list, std::string_view of, auto read_item) {
  std::set<Value> values;
  for (const TomlValue& item : list.items(of)) {
    if (!values.insert(read_item(item)).second) item.expected("each value once");
  }
  return values;
}

template <NamedEnum Enum>
auto axis(std::set<Enum>& target) {
  return [&target](const TomlValue& list) {
    target = read_set<Enum>(list, fmt::format("\"{}\"", fmt::join(Names<Enum>::names, "\", \"")),
                            [](const TomlValue& item) { return item.choice<Enum>(); });
  };
}

RankSet read_ranks(const TomlValue& value, int lowest, int highest);

inline auto rank_counts(RankSet& target) {
  return [&target](const TomlValue& value) { target = read_ranks(value, 1, kMaxRanks); };
}

/// Replaces the axes that a `where` table names. Its variants must be `scenario`'s, unless that
/// is null.
void read_where(const TomlValue& table, const Scenario* scenario, Matrix& where);

std::string read_kind(const TomlValue& value, Check check);

}  // namespace rankcheck
