#include "harness/commands/collector.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "harness/commands/known_options.h"
#include "harness/commands/machine.h"
#include "harness/commands/rerun.h"
#include "harness/commands/shortfalls.h"
#include "harness/results/case_copies.h"
#include "harness/results/verdict.h"
#include "harness/results/without_secrets.h"
#include "harness/support/has.h"
#include "harness/support/interrupt.h"
#include "harness/support/secrets.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

void make_shareable(CaseResult& result) {
  hide_secrets_in_name(result);
  result.rerun = shareable_command(result.rerun);
}

}  // namespace

Conclusion Collector::collect(const std::string& command, SharedOptions& options,
                              std::string_view first_line,
                              const std::function<void(Collector&)>& run_cases) {
  read_known_option(options, {});
  if (options.write_known) check_new_known_file(*options.write_known);
  catch_interruptions();
  Collector collector(command, options);
  collector.run(first_line, run_cases);
  return collector.end();
}

Collector::Collector(const std::string& command, const SharedOptions& options)
    : options_(options),
      // Before the folder is replaced.
      baseline_(options.baselines, command, options.out, options.fault),
      out_(options.out),
      console_(std::cout, ConsoleStyle::detect(options.program)) {
  results_.command = command;
  results_.environment = inspect_machine();
  results_.shard = options.shard;
  results_.repeat = options.repeat;
  baseline_.set_aside();
  if (options.rerun_of) shortfalls_ = options.rerun_of->shortfalls;
  if (options.rerun_of) earlier_failures_ = options.rerun_of->failures;
  for (CaseResult& failure : earlier_failures_) {
    make_shareable(failure);
    hide_secrets_in_texts(failure);
  }
  results_.cases = decided_cases();
}

void Collector::run(std::string_view first_line, const std::function<void(Collector&)>& run_cases) {
  // From here on, even a run that is killed leaves no earlier run's verdict standing.
  results_.shortfalls = {"the run has not ended"};
  out_.write(results_);
  console_.say(first_line);
  console_.say(process_secrets().hide(options_.config_note));
  console_.say(options_.caution);
  for (const std::string& note : out_.notes()) console_.say(note);
  if (!earlier_failures_.empty()) out_.note_working_folder();
  try {
    run_cases(*this);
    if (unfinished_ > 0) {
      throw_if_interrupted();
      throw HarnessError(count_of(unfinished_, "case") + " never finished");
    }
    results_.complete = true;
  } catch (const UsageError& error) {
    results_.shortfalls = {process_secrets().hide(error.what())};
    out_.write(results_);
    if (!has_recorded_) out_.restore_earlier_results();
    throw;
  } catch (const std::exception& error) {
    results_.shortfalls = {interruption() == 0 ? std::string(error.what())
                                               : "interrupted by " + signal_name(interruption())};
  }
}

void Collector::begin(std::vector<CaseResult> planned, std::map<std::string, BackendFacts> backends,
                      int jobs) {
  results_.environment.backends = std::move(backends);
  for (std::string& each : find_shortfalls(planned, options_)) add_shortfall(std::move(each));
  std::ranges::for_each(planned, make_shareable);
  cases_ = planned;
  runs_.resize(cases_.size());
  std::erase_if(planned, [&](const CaseResult& each) { return !is_selected(each); });
  unfinished_ = planned.size();

  std::string how;
  if (const auto shard = options_.shard) {
    how = fmt::format(" (shard {}/{})", shard->index, shard->count);
  }
  if (options_.repeat > 1) how += fmt::format(", {} times each", options_.repeat);
  const int runs = static_cast<int>(planned.size()) * options_.repeat;
  console_.begin(results_.environment, planned, std::min(jobs, runs), how);
  for (std::size_t index = 0; index < cases_.size(); ++index) {
    if (cases_[index].verdict == Verdict::skip && is_selected(cases_[index])) finish(index);
  }
}

void Collector::started(std::size_t index) { console_.started(cases_[index]); }

void Collector::record(std::size_t index, CaseResult run, const fs::path& folder) {
  has_recorded_ = true;
  make_shareable(run);
  accept_known(run, options_.known.entries);
  baseline_.accept(run, options_.known.entries);
  hide_secrets_in_texts(run);  // Only now: a known deviation may quote the words of an error.
  CaseResult& result = cases_[index];
  bool is_worst = true;
  if (options_.repeat > 1) {
    is_worst = merge_repeat(result, std::move(run));
  } else {
    result = std::move(run);
  }
  unsaved_ = true;
  // First, so that a failure to copy the logs does not cost the verdict.
  if (++runs_[index] == options_.repeat) finish(index);
  if (!fs::exists(folder)) return;
  if (is_worst && result.went_wrong()) {
    if (result.log_tails.empty()) result.log_tails = read_log_tails(folder);
    result.logs = out_.keep(result.id, folder);
    if (results_.command == "run") out_.note_working_folder();
  }
  keep_if_asked(result.id, folder);
}

/// Also saves the results so far, for a run that is killed outright, as a launcher does on losing
/// a node. It waits longer as the file grows, so that writing takes a twentieth of the time.
void Collector::tick() {
  console_.redraw_progress();
  const Clock::time_point start = Clock::now();
  if (start < next_save_ || !std::exchange(unsaved_, false)) return;
  results_.cases = decided_cases();
  out_.write(results_);
  next_save_ = start + (20 * (Clock::now() - start));
}

void Collector::finish(std::size_t index) {
  runs_[index] = options_.repeat;
  --unfinished_;
  console_.finished(cases_[index]);
}

/// A case that has gone wrong once is decided, even if it has runs to go.
std::vector<CaseResult> Collector::decided_cases() const {
  std::vector<CaseResult> decided;
  for (std::size_t index = 0; index < cases_.size(); ++index) {
    if (runs_[index] == options_.repeat || (runs_[index] > 0 && cases_[index].went_wrong())) {
      decided.push_back(cases_[index]);
    }
  }
  if (earlier_failures_.empty()) return decided;
  std::set<std::string> ids;
  for (const CaseResult& result : decided) ids.insert(result.id);
  std::ranges::copy_if(earlier_failures_, std::back_inserter(decided),
                       [&](const CaseResult& old) { return !ids.contains(old.id); });
  return decided;
}

Conclusion Collector::end() {
  results_.cases = decided_cases();
  if (results_.complete) {
    results_.shortfalls = shortfalls_;
    if (const auto lack = find_lack_of_steps(results_.cases)) results_.shortfalls.push_back(*lack);
    results_.unmatched_known = unmatched_known();
  }
  baseline_.compare(results_, options_.deselected);
  for (std::string& each : results_.shortfalls) each = process_secrets().hide(each);
  results_.seconds = Seconds(Clock::now() - start_).count();
  out_.write(results_);
  const Conclusion conclusion = conclude(results_);
  if (!options_.rerun_of) baseline_.release(results_, conclusion == Conclusion::passed);

  console_.end(results_, out_.path());
  console_.say(options_.caution);  // Again, where the reader of a long log looks.
  for (const std::string& shortfall : results_.shortfalls) print_error(shortfall);
  if (options_.write_known && results_.complete) {
    write_known_file(*options_.write_known, results_.cases);
    console_.say(fmt::format("Wrote {}. Give each entry its reason, or remove it.",
                             options_.write_known->string()));
  }
  return conclusion;
}

/// Leaves out the entries that a case outside this run may need.
std::vector<UnmatchedEntry> Collector::unmatched_known() const {
  if (options_.rerun_of) return {};  // It does not even plan the other cases.
  std::vector<KnownDeviation> entries = options_.known.entries;
  std::erase_if(entries, [&](const KnownDeviation& entry) {
    if (has(entry.scenarios, kEveryScenario) && !options_.named_scenarios.empty()) return true;
    return std::ranges::any_of(
        cases_, [&](const CaseResult& each) { return applies(entry, each) && !is_selected(each); });
  });
  return find_unmatched(results_.cases, entries);
}

}  // namespace rankcheck
