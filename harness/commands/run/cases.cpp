#include "harness/commands/run/cases.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "harness/commands/rerun.h"
#include "harness/job/limits.h"
#include "harness/support/choices.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

void check_variants(const std::vector<Scenario>& scenarios, const Matrix& axes) {
  std::set<std::string_view> known;
  for (const Scenario& scenario : scenarios) {
    if (!scenario.has_variants()) continue;
    known.insert(scenario.matrix.variants.begin(), scenario.matrix.variants.end());
  }
  for (const std::string& variant : axes.variants) {
    if (!known.contains(variant)) {
      throw UsageError("--variant: " + unknown_name("variant", variant, known));
    }
  }
}

std::vector<std::string> words_for(const char* command, const Case& one,
                                   const SharedOptions& options) {
  const Scenario& scenario = *one.scenario;
  std::vector<std::string> words = {command,
                                    scenario.built_in ? scenario.name : scenario.file.string()};
  if (!one.point.variant.empty()) add_option(words, "--variant", one.point.variant);
  add_option(words, "--strategy", one.point.strategy);
  add_option(words, "--backend", one.point.backend);
  add_option(words, "--ranks", one.point.ranks);
  add_option(words, "--precision", one.point.precision);
  if (options.seed != 0) add_option(words, "--seed", options.seed);
  if (options.share_gpus) words.emplace_back("--share-gpus");
  return words;
}

}  // namespace

std::string Case::id() const {
  return fmt::format("{}{}.{}.{}.{}.{}{}", scenario->name,
                     point.variant.empty() ? "" : "." + point.variant, name_of(point.strategy),
                     name_of(point.backend), point.ranks, name_of(point.precision),
                     fault ? "." + *fault : "");
}

std::vector<Case> cross(const std::vector<Scenario>& scenarios, const Matrix& axes,
                        const TrainerChoice& trainer) {
  check_variants(scenarios, axes);
  std::vector<Case> cases;
  for (const Scenario& scenario : scenarios) {
    for (const Point& point : scenario.matrix.overridden_by(axes).points()) {
      // An option may bring a rank count at which the job is impossible: that throws here.
      static_cast<void>(scenario.job_at(point, 0));
      add_case(cases, {&scenario, point, trainer});
    }
  }
  if (cases.empty()) {
    throw UsageError("there is no case to run: the strategy 'single' exists only at --ranks 1");
  }
  return cases;
}

void add_case(std::vector<Case>& cases, Case added) {
  if (cases.size() == kMaxCases) {
    throw UsageError(fmt::format("a run has at most {} cases; narrow the matrix", kMaxCases));
  }
  cases.push_back(std::move(added));
}

void check_repeats(const std::vector<Case>& cases, int repeat) {
  if (cases.size() * repeat <= kMaxRuns) return;
  throw UsageError(fmt::format("--repeat: {} times {} cases is more than the limit of {} runs",
                               repeat, cases.size(), kMaxRuns));
}

std::set<std::string> other_shards(const std::vector<Case>& cases, Shard shard) {
  if (std::cmp_greater(shard.index, cases.size())) {
    throw UsageError(fmt::format("--shard: the run has {}, so shard {}/{} would be empty",
                                 count_of(cases.size(), "case"), shard.index, shard.count));
  }
  // Dealt like cards, in an order that gives each shard its part of each backend, which a machine
  // may lack, and of each rank count, which decides what a case costs.
  std::vector<std::tuple<Backend, int, std::string>> deck;
  deck.reserve(cases.size());
  for (const Case& one : cases) deck.emplace_back(one.point.backend, one.point.ranks, one.id());
  std::ranges::sort(deck);
  std::set<std::string> others;
  for (int card = 0; std::cmp_less(card, deck.size()); ++card) {
    if (card % shard.count != shard.index - 1) others.insert(std::get<std::string>(deck[card]));
  }
  return others;
}

std::string run_alone(const Case& one, const SharedOptions& options) {
  std::vector<std::string> words = words_for("run", one, options);
  words.insert(words.end(), one.trainer.options.begin(), one.trainer.options.end());
  if (one.fault) add_option(words, "--fault", *one.fault);
  return rerun_command(std::move(words), options);
}

std::string reproduce_point(const Case& one, const SharedOptions& options) {
  return rerun_command(words_for("reproduce", one, options), options);
}

}  // namespace rankcheck
