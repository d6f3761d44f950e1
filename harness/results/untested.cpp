#include "harness/results/untested.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "harness/results/text.h"
#include "harness/support/has.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// In the order of the arguments of `Supports`, and of the members of `Trainer`.
constexpr auto kLists = name_list("strategies", "precisions", "gpu_precisions", "features",
                                  "gpu_features", "device_types");

std::string list_for(const std::string& name) {
  if (from_name<Strategy>(name)) return "strategies";
  return from_name<Precision>(name) ? "precisions" : "features";
}

TableRow row_for(std::string_view name, const Results& results) {
  constexpr std::size_t kShown = 3;
  std::size_t cases = 0;
  std::set<std::string_view> scenarios;
  for (const CaseResult& result : results.cases) {
    if (!has(result.untested, name)) continue;
    ++cases;
    scenarios.insert(result.scenario);
  }
  if (cases == 0) return {};
  const std::size_t shown = std::min(kShown, scenarios.size());
  const std::size_t rest = scenarios.size() - shown;
  return {std::string(name), count_of(cases, "case"),
          fmt::format("{}{}",
                      fmt::join(scenarios.begin(),
                                std::next(scenarios.begin(), static_cast<int>(shown)), ", "),
                      rest > 0 ? fmt::format(" and {} more", rest) : "")};
}

std::string in_python(const Declaration& declaration) {
  std::vector<std::string> arguments;
  for (const std::string_view list : kLists) {
    const auto names = declaration.lists.find(std::string(list));
    if (names == declaration.lists.end() || names->second.empty()) continue;
    arguments.push_back(fmt::format(R"({}=["{}"])", list, fmt::join(names->second, R"(", ")")));
  }
  return fmt::format("SUPPORTS = Supports({})", fmt::join(arguments, ", "));
}

std::string in_cpp(const Declaration& declaration) {
  std::vector<std::string> members;
  for (const std::string_view list : kLists) {
    const auto names = declaration.lists.find(std::string(list));
    if (names == declaration.lists.end()) continue;
    members.push_back(fmt::format(".{} = {{{}}}", list, fmt::join(names->second, ", ")));
  }
  std::string code = fmt::to_string(fmt::join(members, ", "));
  std::ranges::replace(code, '-', '_');
  return code;
}

/// Returns whether any name is new. One that the trainer has on GPUs alone is not.
bool extend(Declaration& declaration, const std::vector<TableRow>& rows) {
  bool is_extended = false;
  for (const TableRow& row : rows) {
    const std::string list = list_for(row.front());
    const auto on_gpus = declaration.lists.find("gpu_" + list);
    if (on_gpus != declaration.lists.end() && has(on_gpus->second, row.front())) continue;
    declaration.lists[list].push_back(row.front());
    is_extended = true;
  }
  return is_extended;
}

}  // namespace

std::string describe_untested(const Results& results,
                              const std::optional<Declaration>& declaration) {
  std::vector<TableRow> rows;
  using List = std::span<const std::string_view>;
  for (const List names :
       {List(Names<Strategy>::names), List(Names<Precision>::names), List(Names<Feature>::names)}) {
    for (const std::string_view name : names) rows.push_back(row_for(name, results));
  }
  std::erase(rows, TableRow());
  if (rows.empty()) return "";
  std::string text =
      "Not tested, because the trainer does not declare it:\n" + format_table(rows, "  ");
  if (Declaration all = declaration.value_or(Declaration()); declaration && extend(all, rows)) {
    text += fmt::format("This declares all of those. Leave out what your trainer lacks:\n  {}\n",
                        all.is_python ? in_python(all) : in_cpp(all));
  }
  return text;
}

}  // namespace rankcheck
