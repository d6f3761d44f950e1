#include "harness/commands/bisect/bisect.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <limits>
#include <tuple>
#include <utility>

#include "harness/commands/bisect/commits.h"
#include "harness/commands/bisect/releases.h"
#include "harness/commands/bisect/search.h"
#include "harness/commands/exit_status.h"
#include "harness/commands/run/trainers.h"
#include "harness/launch/parts.h"
#include "harness/results/case_text.h"
#include "harness/results/comparison.h"
#include "harness/support/interrupt.h"
#include "harness/support/text.h"
#include "harness/support/user_files.h"

namespace rankcheck::bisect {
namespace {

constexpr auto kMarks = name_list("good", "bad", "skip");

std::string first_line(const std::string& text) {
  std::string line = text.substr(0, text.find('\n'));
  if (line.ends_with(':')) line.pop_back();
  return line;
}

/// Earlier steps first, and of one step's findings those that name a tensor.
auto lateness(const Finding& finding) {
  return std::tuple(finding.step.value_or(std::numeric_limits<int>::max()), !finding.tensor);
}

/// The case in which the symptoms show soonest, with no other findings, and the soonest first.
CaseResult soonest_case(const Symptoms& symptoms, std::vector<CaseResult> cases) {
  for (CaseResult& result : cases) {
    std::erase_if(result.findings, [&](const Finding& finding) {
      return std::ranges::none_of(symptoms, [&](const Symptom& symptom) {
        return symptom.case_id == result.id && symptom.matches(finding);
      });
    });
    std::ranges::stable_sort(result.findings, {}, lateness);
  }
  std::erase_if(cases, [](const CaseResult& result) { return result.findings.empty(); });
  return *std::ranges::min_element(
      cases, {}, [](const CaseResult& result) { return lateness(result.findings.front()); });
}

std::string place_of(const Finding& finding) {
  std::string place;
  if (finding.step) place += fmt::format("step {}, ", *finding.step);
  if (finding.rank) place += fmt::format("rank {}, ", *finding.rank);
  if (finding.tensor) place += *finding.tensor + ", ";
  return place + check_and_kind(finding.check, finding.kind);
}

class Bisection {
 public:
  Bisection(Series& series, InnerCommand command, const fs::path& out)
      : series_(series), trials_(series, std::move(command), out) {
    print("Bisecting {}. Each step's logs go to {}\n",
          count_of(series.suspects(series.ends()).size(), series.noun()), (out / "").string());
  }

  /// Throws UsageError if the ends are not what they are said to be, and HarnessError if one gives
  /// no verdict.
  Conclusion run() {
    const Symptoms symptoms = verify_ends();
    const std::vector<Onset> onsets = find_onsets(
        series_, symptoms,
        [&](const Revision& revision, const Symptoms& some) { return examine(revision, some); });
    for (const Onset& onset : onsets) tell(onset, &onset == &onsets.back());
    return onsets.back().suspects.size() == 1 ? Conclusion::passed : Conclusion::no_verdict;
  }

 private:
  template <class... Values>
  void print(fmt::format_string<Values...> format, Values&&... values) {
    std::cout << printable(fmt::format(format, std::forward<Values>(values)...)) << std::flush;
  }

  /// Starts the revision's line before the wait, and `end_step` ends it.
  const Trial& start_step(const Revision& revision) {
    print("{:3}  {:<10}  {:<40.40}  ", trials_.done().size() + 1, series_.label(revision),
          printable(series_.title(revision)));
    try {
      return trials_.run(revision);
    } catch (...) {
      print("\n");
      throw;
    }
  }

  void end_step(Mark mark, const std::string& remark) {
    print("{}{}{}\n", kMarks.at(static_cast<std::size_t>(mark)), remark.empty() ? "" : ": ",
          first_line(remark));
    for (const std::string& note : trials_.notes()) {
      if (noted_.insert(note).second) print("Note: {}.\n", note);
    }
  }

  [[noreturn]] void refuse_end(const char* option, const Trial& trial, std::string why) {
    end_step(Mark::skip, "");
    if (!why.ends_with('\n')) why += '\n';
    const std::string message = fmt::format("{} gives no verdict: {}Its logs are in {}", option,
                                            why, (trial.logs / "").string());
    if (trial.is_refused) throw UsageError(message);
    throw HarnessError(message);
  }

  Symptoms verify_bad_end(const Trial& bad) {
    const Symptoms symptoms = symptoms_of(bad.results);
    if (!symptoms.empty()) {
      end_step(Mark::bad, "");
      return symptoms;
    }
    const auto& cases = bad.results.cases;
    if (!bad.results.shortfalls.empty()) refuse_end("--bad", bad, bad.results.shortfalls.front());
    if (const auto error = std::ranges::find(cases, Verdict::error, &CaseResult::verdict);
        error != cases.end()) {
      refuse_end("--bad", bad, fmt::format("{}: {}", error->id, error->reason.value_or("")));
    }
    end_step(Mark::good, "");
    throw UsageError(fmt::format("nothing fails at --bad, in {}; its logs are in {}",
                                 count_of(cases.size(), "case"), (bad.logs / "").string()));
  }

  /// Returns the findings that are new at the bad end.
  Symptoms verify_ends() {
    const Trial& bad = start_step(series_.ends().bad);
    const Symptoms all = verify_bad_end(bad);
    trials_.narrow(all, bad.results);

    const Trial& good = start_step(series_.ends().good.front());
    const Reading reading = read_good_end(all, good.results);
    if (reading.absent.empty() && !reading.hidden.empty()) {
      refuse_end("--good", good, reading.why_hidden);
    }
    end_step(reading.absent.empty() ? Mark::bad : Mark::good, "");
    if (reading.absent.empty()) {
      const Finding& first = all.front().finding;
      const std::string advice =
          first.kind == "crash"
              ? "A worktree lacks what git does not track: make that with --build, or name it by "
                "its absolute path"
              : fmt::format("Give an older --good, or see that the trainer runs this {}'s code",
                            series_.noun());
      throw UsageError(
          fmt::format("nothing is new at --bad: --good has {} too\n  {}\n{}; the logs are in {}",
                      describe(all), first.message, advice, (good.logs / "").string()));
    }
    if (!reading.shown.empty())
      print("Ignoring {}: the good end has it too.\n", describe(reading.shown));
    if (!reading.hidden.empty()) {
      print("Ignoring {}: at the good end, {}\n", describe(reading.hidden),
            first_line(reading.why_hidden));
    }
    trials_.narrow(reading.absent, bad.results);
    announce(reading.absent);
    return reading.absent;
  }

  void announce(const Symptoms& symptoms) {
    if (std::exchange(followed_, symptoms) != symptoms)
      print("Following {}.\n", describe(symptoms));
  }

  Reading examine(const Revision& revision, const Symptoms& symptoms) {
    if (trials_.done().contains(revision))
      return read_symptoms(symptoms, trials_.run(revision).results);
    announce(symptoms);
    Reading reading = read_symptoms(symptoms, start_step(revision).results);
    const Mark mark = reading.mark();
    const bool has_some = mark == Mark::good && !reading.shown.empty();
    end_step(mark, mark == Mark::skip ? reading.why_hidden
                   : has_some         ? "it has only " + describe(reading.shown)
                                      : "");
    return reading;
  }

  void tell(const Onset& onset, bool is_earliest) {
    const Revision& revision = onset.suspects.front();
    if (onset.before_good_end) {
      const std::string message = fmt::format(
          "{} has {} already. It leads to --good too, whose branch has the fix; give a --good "
          "before it",
          series_.label(revision), describe(onset.symptoms));
      if (is_earliest) throw UsageError(message);
      print("\n{}.\n", message);
      return;
    }

    const Trial& trial = trials_.run(revision);
    const CaseResult result = soonest_case(onset.symptoms, trial.results.cases);
    print("\n{}  {}\n", series_.label(revision), series_.title(revision));
    print("{}", labelled("has", describe(onset.symptoms)));
    if (std::ranges::any_of(onset.symptoms,
                            [&](const Symptom& each) { return each.case_id != result.id; })) {
      print("{}", labelled("as in", result.id));
    }
    print("{}{}", describe_findings(result), labelled("logs", (trial.logs / "").string()));
    tell_of_cover(revision, result);
    if (onset.suspects.size() > 1) {
      tell_range(onset);
    } else if (is_earliest) {
      print("\nFirst difference: {}\nFirst bad {}, after {}:\n{}\n",
            place_of(result.findings.front()), series_.noun(),
            count_of(trials_.done().size(), "step"), revision);
    } else {
      print("{}", labelled("note", "this is a later regression, on top of the one below"));
    }
  }

  /// A check gives one diagnosis for two faults, so mending an older one can uncover a newer.
  void tell_of_cover(const Revision& revision, const CaseResult& shown) {
    const auto findings_at = [&](const Revision& at) {
      const std::vector<CaseResult>& cases = trials_.run(at).results.cases;
      const auto found = std::ranges::find(cases, shown.id, &CaseResult::id);
      return found == cases.end() ? CaseResult() : *found;
    };
    for (const Revision& parent : series_.parents(revision)) {
      if (!trials_.done().contains(parent)) continue;
      const CaseResult before = findings_at(parent);
      for (const Finding& older : before.findings) {
        if (std::ranges::count(shown.findings, older.check, &Finding::check) == 0 ||
            has_finding(findings_at(revision), older.check, older.kind))
          continue;
        print("{}", labelled("note",
                             fmt::format("the {} before has {} instead, which may have hidden this",
                                         series_.noun(), check_and_kind(older.check, older.kind))));
        return;
      }
    }
  }

  void tell_range(const Onset& onset) {
    print("\nSkips leave a range. It began in one of these {}:\n",
          count_of(onset.suspects.size(), series_.noun()));
    std::vector<TableRow> rows;
    for (const Revision& suspect : onset.suspects) {
      const Reading reading = read_symptoms(onset.symptoms, trials_.run(suspect).results);
      const bool is_bad = suspect == onset.suspects.front();
      rows.push_back({suspect, fmt::format("{:.40}", printable(series_.title(suspect))),
                      is_bad ? "bad" : "skip: " + first_line(reading.why_hidden)});
    }
    print("{}", format_table(rows, "  "));
  }

  Series& series_;
  Trials trials_;
  Symptoms followed_;
  std::set<std::string> noted_;
};

class WorkingFolder {
 public:
  explicit WorkingFolder(const fs::path& folder) { fs::current_path(folder); }
  WorkingFolder(const WorkingFolder&) = delete;
  WorkingFolder& operator=(const WorkingFolder&) = delete;
  ~WorkingFolder() {
    std::error_code ignored;
    fs::current_path(before_, ignored);
  }

 private:
  fs::path before_ = fs::current_path();
};

/// The interpreter that the trainer, or the watched command, runs in.
std::string interpreter_of(const InnerCommand& inner) {
  if (inner.options.contains("--python")) return inner.options.at("--python").back().text;
  if (inner.watched.empty()) return find_torch(std::nullopt).python;
  // A launcher, such as torchrun, is installed beside its interpreter.
  const fs::path program = inner.watched.front().text;
  if (program.filename().string().starts_with("python")) return program;
  const fs::path beside = program.parent_path() / "python3";
  return fs::exists(beside) ? beside : "python3";
}

/// It would go on loading the torch that it was linked with.
void refuse_compiled_trainer(const InnerCommand& inner) {
  if (!inner.options.contains("--trainer")) return;
  const std::string& name = inner.options.at("--trainer").back().text;
  if (choose_trainer(name, /*with_faults=*/false).command.kind ==
      TrainerCommand::Kind::executable) {
    throw UsageError("--versions: a C++ trainer runs only with the torch that it was built for");
  }
}

/// With the checkout's rankcheck.toml, or else the bad end's.
InnerCommand command_for(const revisions::Repository& repository, const Commits& commits,
                         const BisectOptions& options) {
  if (repository.checkout) {
    const WorkingFolder checkout(*repository.checkout / repository.start);
    if (find_config()) return options.spell_out(/*with_config=*/true);
  }
  if (const WorkingFolder bad_end(commits.check_out(commits.ends().bad)); find_config()) {
    return options.spell_out(/*with_config=*/true);
  }
  if (const std::optional<fs::path> unused = find_config(); unused && !options.no_config) {
    print_error(
        fmt::format("warning: {} is not that of --repo, and is not used", unused->string()));
  }
  return options.spell_out(/*with_config=*/false);
}

Conclusion search_history(const BisectOptions& options) {
  catch_interruptions();
  const fs::path out = options.out.value_or(BisectOptions::kDefaultOut);
  if (options.package) {
    const InnerCommand command = options.spell_out(/*with_config=*/true);
    if (is_torch(*options.package)) refuse_compiled_trainer(command);
    Releases releases(interpreter_of(command), *options.package, options.good, options.bad);
    return Bisection(releases, command, out).run();
  }
  const revisions::Repository repository = revisions::Repository::find(options.repo);
  Commits commits(
      repository, options.good, options.bad,
      options.build ? std::optional(Build{*options.build, options.build_limit}) : std::nullopt);
  InnerCommand command = command_for(repository, commits, options);
  // A step's worktree has no branches, and its HEAD is another each time.
  if (const auto option = command.options.find("--against-commit");
      option != command.options.end()) {
    std::string& revision = option->second.back().text;
    revision = repository.resolve(option->first, revision);
  }
  return Bisection(commits, std::move(command), out).run();
}

}  // namespace

int find_first_bad(const BisectOptions& options) {
  return exit_status([&] { return search_history(options); });
}

}  // namespace rankcheck::bisect
