#include "harness/catalog/scenario_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <span>

#include "harness/catalog/toml_fields.h"
#include "harness/job/limits.h"

namespace rankcheck {
namespace {

constexpr int kFormat = 1;
constexpr auto kRequired = TomlValue::Presence::required;

/// The name of a variant or a fault, which users type and which goes into a folder's name.
const std::string& plain_name(const TomlValue& table) {
  const std::string& name = table.name();
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || c == '-' || c == '_'; };
  if (name.empty() || name.starts_with('-') || name.size() > kMaxNameBytes ||
      !std::ranges::all_of(name, is_plain)) {
    table.refuse(fmt::format("a name has 1 to {} ASCII letters, digits, '_' and '-' (not first)",
                             kMaxNameBytes));
  }
  return name;
}

void read_job(const TomlValue& table, Scenario& scenario) {
  JobTable& job = scenario.jobs.at("");
  job.read(table);
  scenario.job = job.settings();
  scenario.disruption = job.disruption();
}

void read_variants(const TomlValue& table, Scenario& scenario) {
  if (table.entries().empty()) return;
  const JobTable base = scenario.jobs.extract("").mapped();
  scenario.matrix.variants.clear();
  for (const TomlValue& variant : table.entries()) {
    scenario.matrix.variants.push_back(plain_name(variant));
    scenario.jobs.emplace(variant.name(), base).first->second.read(variant);
  }
}

Matrix default_matrix() {
  const std::vector<Backend> backends = all_values<Backend>();
  return {.variants = {""},
          .strategies = {Strategy::ddp},
          .backends = {backends.begin(), backends.end()},
          .ranks = {1, 2, 3, 4, 8},
          .precisions = {Precision::fp32}};
}

void read_matrix(const TomlValue& table, Matrix& matrix) {
  table.read({
      {"strategy", axis(matrix.strategies)},
      {"backend", axis(matrix.backends)},
      {"ranks", rank_counts(matrix.ranks)},
      {"precision", axis(matrix.precisions)},
  });
  if (matrix.strategies.contains(Strategy::single) && !matrix.ranks.contains(1)) {
    table.find("strategy")->refuse("'single' exists only at 1 rank, which matrix.ranks lacks");
  }
}

void check_matrix_size(const TomlValue& root, const Matrix& matrix) {
  Matrix one_variant = matrix;
  one_variant.variants.resize(1);
  const std::size_t points = one_variant.points().size() * matrix.variants.size();
  if (points <= kMaxPoints) return;
  root.find("variants")  // The other axes alone stay below the limit.
      ->refuse(fmt::format("the matrix has {} points, and the limit is {}", points, kMaxPoints));
}

/// Reads the `shows` and `hides` rules of one scenario's faults.
class RuleReader {
 public:
  explicit RuleReader(const Scenario& scenario) : scenario_(scenario) {}

  [[nodiscard]] Expectation read_shows(const TomlValue& table) {
    count(table);
    Expectation rule{.where = everywhere()};
    table.read({
        {"where", [&](const auto& value) { narrow(value, rule.where); }},
        {"check", [&](const TomlValue& value) { rule.check = value.choice<Check>(); }, kRequired},
        {"kind", [&](const auto& value) { rule.kind = read_kind(value, rule.check); }, kRequired},
        {"on_ranks", [&](const auto& value) { rule.on_ranks = read_on_ranks(value, rule.where); }},
        {"error", [&](const auto& value) { rule.error = value.text(); }},
        {"needs_distinct_devices",
         [&](const auto& value) { rule.needs_distinct_devices = value.boolean(); }},
    });
    const bool is_crash = rule.check == Check::completion && rule.kind == "crash";
    if (is_crash && !rule.error) {
      table.refuse("a crash needs 'error', a part of its message: any other crash is no catch");
    }
    if (!is_crash && rule.error) {
      table.find("error")->refuse(R"(only goes with check = "completion" and kind = "crash")");
    }
    return rule;
  }

  [[nodiscard]] Matrix read_hides(const TomlValue& table, const std::vector<Expectation>& shows) {
    count(table);
    Matrix where = everywhere();
    table.read({{"where", [&](const auto& value) { narrow(value, where); }}});
    const Matrix hidden = scenario_.matrix.within(where);
    for (const Expectation& rule : shows) {
      if (const std::vector<Point> both = hidden.within(rule.where).points(); !both.empty()) {
        table.refuse("the fault cannot both show and hide at " + describe_point(both.front()));
      }
    }
    return where;
  }

 private:
  void count(const TomlValue& table) {
    if (++rules_ <= kMaxRules) return;
    table.refuse(fmt::format("a scenario has at most {} shows and hides in all", kMaxRules));
  }

  /// What a rule with no `where` speaks for: the file's own matrix, and any larger rank count. An
  /// option that brings in another precision, say, does not put words in the scenario's mouth.
  [[nodiscard]] Matrix everywhere() const {
    Matrix where = scenario_.matrix;
    where.ranks = rank_range(*where.ranks.begin(), kMaxRanks);
    return where;
  }

  void narrow(const TomlValue& table, Matrix& where) const {
    read_where(table, &scenario_, where);
    if (scenario_.matrix.within(where).points().empty()) {
      table.refuse("matches no point of the matrix");
    }
  }

  [[nodiscard]] RankSet read_on_ranks(const TomlValue& value, const Matrix& where) const {
    RankSet ranks = read_ranks(value, 0, kMaxRanks - 1);
    for (const Point& point : scenario_.matrix.within(where).points()) {
      if (*ranks.begin() >= point.processes()) {
        value.refuse(
            fmt::format("no process has such a rank at {}; narrow 'where'", describe_point(point)));
      }
    }
    return ranks;
  }

  const Scenario& scenario_;
  int rules_ = 0;
};

FaultSpec read_fault(const TomlValue& table, RuleReader& rules) {
  FaultSpec fault;
  fault.name = plain_name(table);
  const auto each_table = [](const TomlValue& list) {
    return std::span(list.list(fmt::format("tables, each under [[{}]]", list.place().key)));
  };
  const auto read_shows = [&](const TomlValue& list) {
    for (const TomlValue& rule : each_table(list)) fault.shows.push_back(rules.read_shows(rule));
  };
  const auto read_hides = [&](const TomlValue& list) {
    for (const TomlValue& rule : each_table(list)) {
      fault.hides.push_back(rules.read_hides(rule, fault.shows));
    }
  };
  table.read({
      {"summary", [&](const auto& value) { fault.summary = value.text(); }, kRequired},
      {"fix", [&](const auto& value) { fault.fix = value.text(); }, kRequired},
      {"source", [&](const auto& value) { fault.source = value.text(); }},
      {"shows", read_shows, kRequired},
      {"hides", read_hides},
  });
  return fault;
}

}  // namespace

Scenario read_scenario(const fs::path& file) {
  const TomlValue root = TomlValue::load(file, kMaxScenarioBytes);
  check_format(root, "a scenario file", kFormat);

  Scenario scenario;
  scenario.file = fs::canonical(fs::absolute(file).parent_path()) / file.filename();
  scenario.name = file.stem();
  scenario.family = scenario.file.parent_path().filename();
  if (scenario.name.size() > kMaxNameBytes) {
    root.refuse(fmt::format("the file's name is longer than {} bytes", kMaxNameBytes));
  }
  scenario.jobs.emplace("", root.place());
  scenario.matrix = default_matrix();

  root.read({
      {"format", [](const TomlValue&) {}},
      {"summary", [&](const auto& value) { scenario.summary = value.line(); }, kRequired},
      {"source", [&](const auto& value) { scenario.source = value.text(); }},
      {"story", [&](const auto& value) { scenario.story = value.text(); }},
      {"job", [&](const auto& value) { read_job(value, scenario); }},
      {"variants", [&](const auto& value) { read_variants(value, scenario); }},
      {"matrix", [&](const auto& value) { read_matrix(value, scenario.matrix); }},
      {"faults", [](const TomlValue&) {}},  // Below: their rules are held against the matrix.
  });
  check_matrix_size(root, scenario.matrix);
  for (const Point& point : scenario.matrix.points()) static_cast<void>(scenario.job_at(point, 0));

  if (const TomlValue* faults = root.find("faults")) {
    RuleReader rules(scenario);
    for (const TomlValue& fault : faults->entries()) {
      scenario.faults.push_back(read_fault(fault, rules));
    }
  }
  return scenario;
}

}  // namespace rankcheck
