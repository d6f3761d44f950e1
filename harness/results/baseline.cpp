#include "harness/results/baseline.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/results/comparison.h"
#include "harness/results/results_file.h"
#include "harness/support/text.h"
#include "harness/support/user_files.h"

namespace rankcheck {
namespace {

constexpr const char* kCopy = ".rankcheck-baseline.json";

/// A shard's own earlier results are enough for it.
std::optional<Shard> find_missing(const std::vector<Shard>& shards, std::optional<Shard> running) {
  const auto has = [&](Shard wanted) {
    return std::ranges::any_of(shards, [&](Shard each) {
      return each.index == wanted.index && each.count == wanted.count;
    });
  };
  if (shards.empty() || (running && has(*running))) return std::nullopt;
  for (Shard each{1, shards.front().count}; each.index <= each.count; ++each.index) {
    if (!has(each)) return each;
  }
  return std::nullopt;
}

}  // namespace

Baseline::Baseline(const std::vector<fs::path>& paths, const std::string& command,
                   const fs::path& out, std::optional<std::string> fault)
    : fault_(std::move(fault)), copy_(out / kCopy) {
  try {
    for (const fs::path& path : paths) {
      for (fs::path& file : find_earlier_results(path)) {
        if (is_same_file(file, out / kResultsFile)) {
          if (fs::exists(copy_)) file = copy_;
          replaced_ = file;
        }
        add(file, command);
      }
    }
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("--baseline: {}", error.what()));
  }
}

void Baseline::add(const fs::path& file, const std::string& command) {
  const auto is_this = [&](const std::string& other) { return is_same_file(file, other); };
  if (std::ranges::any_of(files_, is_this)) return;
  Results results = read_results(file);
  if (results.command != command) {
    throw UsageError(fmt::format("{} has the results of `{}`, not of `{}`", file.string(),
                                 results.command, command));
  }
  if (!results.complete) {
    throw UsageError(
        fmt::format("{} is of a run that did not finish, so it lacks cases", file.string()));
  }
  for (CaseResult& result : results.cases) {
    if (command == "run") {
      if (result.fault && result.id.ends_with("." + *result.fault))
        result.id.resize(result.id.size() - result.fault->size() - 1);
      if (fault_) result.id += "." + *fault_;
    }
    if (!index_.emplace(result.id, before_.cases.size()).second) {
      throw UsageError(fmt::format("{} has {} a second time; name one run, or its shards",
                                   file.string(), result.id));
    }
    before_.cases.push_back(std::move(result));
  }
  files_.push_back(file);
  if (results.shard) shards_.push_back(*results.shard);
}

void Baseline::set_aside() const {
  if (replaced_ && *replaced_ != copy_) replace_file(copy_, read_file(*replaced_));
}

void Baseline::release(const Results& results, bool passed) const {
  if (!fs::exists(copy_) || !results.complete) return;
  std::set<std::string_view> ids;
  for (const CaseResult& result : results.cases) ids.insert(result.id);
  const auto is_renewed = [&](const CaseResult& old) { return ids.contains(old.id); };
  if (replaced_ ? passed : std::ranges::all_of(read_results(copy_).cases, is_renewed))
    fs::remove(copy_);
}

void Baseline::accept(CaseResult& result, const std::vector<KnownDeviation>& known) const {
  const auto found = index_.find(result.id);
  if (found != index_.end()) accept_baseline(result, before_.cases[found->second], known);
}

void Baseline::compare(Results& results, const std::set<std::string>& deselected) const {
  if (files_.empty()) return;
  Comparison changes = compare_results(before_, results);
  std::vector<LostCase>& lost = changes.no_longer_run;
  std::erase_if(lost, [&](const LostCase& each) { return deselected.contains(each.id); });
  if (!lost.empty()) {
    results.shortfalls.push_back(
        fmt::format("{} of the baseline no longer ran, such as {} ({}); if that is meant, renew "
                    "the baseline",
                    count_of(lost.size(), "case"), lost.front().id, lost.front().reason));
  }
  // Once a case has moved to another shard, the shards' own baselines no longer add up.
  const auto has_moved = [&](const CaseResult& old) { return deselected.contains(old.id); };
  const auto running = std::ranges::any_of(before_.cases, has_moved) ? std::nullopt : results.shard;
  if (const std::optional<Shard> missing = find_missing(shards_, running)) {
    results.shortfalls.push_back(
        fmt::format("the baseline lacks its shard {}/{}", missing->index, missing->count));
  }
  const auto is_reference = [](const Results& run) {
    return !run.cases.empty() && run.cases.front().trainer == "reference";
  };
  if (is_reference(results) && !before_.cases.empty() && !is_reference(before_)) {
    results.shortfalls.push_back(
        fmt::format("the baseline is of {}, and the reference trainer ran; is --trainer missing?",
                    before_.cases.front().trainer));
  }
  results.baseline = BaselineOutcome{files_, std::move(changes)};
}

}  // namespace rankcheck
