#include "harness/commands/run/failures.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/results/known.h"
#include "harness/results/output_folder.h"
#include "harness/results/results_file.h"
#include "harness/results/text.h"
#include "harness/support/text.h"
#include "harness/support/user_files.h"

namespace rankcheck {
namespace {

/// The paths of a stored command start at the run's `folder`. Results that come from another
/// machine do not have it, and their paths start at the working folder.
std::string with_absolute_paths(const std::string& rerun, const std::optional<fs::path>& folder) {
  std::vector<std::string> words = shell_words(rerun);
  for (std::string& word : words) {
    word = expand_home(word);
    if (std::error_code absent; folder && names_path(word) && fs::exists(*folder / word, absent)) {
      word = (*folder / word).lexically_normal();
    }
  }
  return shell_command(words);
}

}  // namespace

Failures::Failures(const std::vector<fs::path>& paths, const Inspect& inspect) {
  try {
    for (const fs::path& path : paths) {
      for (const fs::path& file : find_earlier_results(path)) add(file, inspect);
    }
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", kFailedOption, error.what()));
  }
  if (failures_.empty()) {
    throw HarnessError(fmt::format("no case went wrong in {}, so there is nothing to run",
                                   paths.front().string()));
  }
}

void Failures::add(const fs::path& file, const Inspect& inspect) {
  Results results = read_results(file);
  std::erase_if(results.shortfalls, is_withdrawal);
  if (results.command != "run") {
    throw UsageError(fmt::format("{} has the results of `{}`, not of `run`; use a case's `rerun`",
                                 file.string(), results.command));
  }
  files_.push_back(file);
  constexpr std::string_view kInherited = "in the earlier run: ";
  for (const std::string& each : results.shortfalls) {
    shortfalls_.push_back(
        fmt::format("{}{}", each.starts_with(kInherited) ? "" : kInherited, each));
  }
  const std::optional<fs::path> folder = working_folder_of(file);
  for (CaseResult& result : results.cases) {
    if (!ids_.insert(result.id).second) {
      throw UsageError(fmt::format("{} has {} a second time; name one run, or its shards",
                                   file.string(), result.id));
    }
    if (!result.went_wrong()) continue;
    result.rerun = with_absolute_paths(result.rerun, folder);
    try {
      inspect(result);
    } catch (const UsageError& error) {
      throw UsageError(
          fmt::format("{}: the rerun command of {}: {}", file.string(), result.id, error.what()));
    }
    failures_.push_back(result);
  }
}

std::vector<Case> Failures::cases(const std::vector<Scenario>& scenarios, const Matrix& axes,
                                  const TrainerChoice& trainer) const {
  std::vector<Case> cases;
  for (const CaseResult& result : failures_) {
    const Point point{result.variant.value_or(""), result.strategy, result.backend, result.ranks,
                      result.precision};
    const auto scenario = std::ranges::find(scenarios, result.scenario, &Scenario::name);
    if (scenario == scenarios.end() || !admits(axes, point)) continue;
    if (!scenario->jobs.contains(point.variant)) {
      throw UsageError(fmt::format("{}: {} is no longer a case of {}, whose variants have changed",
                                   kFailedOption, result.id, scenario->file.string()));
    }
    static_cast<void>(scenario->job_at(point, 0));  // It throws if the job has become impossible.
    add_case(cases, {&*scenario, point, trainer});
  }
  if (cases.empty()) {
    throw UsageError(fmt::format("{}: the other arguments leave none of the {} that went wrong",
                                 kFailedOption, count_of(failures_.size(), "case")));
  }
  return cases;
}

EarlierRun Failures::earlier_run(const fs::path& out) const {
  EarlierRun earlier{.shortfalls = shortfalls_, .failures = {}};
  const auto is_replaced = [&](const fs::path& file) {
    return is_same_file(file, out / kResultsFile);
  };
  if (std::ranges::any_of(files_, is_replaced)) earlier.failures = failures_;
  for (CaseResult& failure : earlier.failures) failure.logs.reset();  // The new run removes them.
  return earlier;
}

std::set<std::string> Failures::others(const std::vector<Case>& cases,
                                       const std::vector<fs::path>& baselines) const {
  std::set<std::string> ids = ids_;
  for (const fs::path& path : baselines) {
    for (const fs::path& file : find_earlier_results(path)) {
      for (const CaseResult& result : read_results(file).cases) ids.insert(result.id);
    }
  }
  for (const Case& one : cases) ids.erase(one.id());
  return ids;
}

}  // namespace rankcheck
