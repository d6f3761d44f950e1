#include "harness/commands/compare/compare.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/commands/compare/commit_checkout.h"
#include "harness/commands/compare/relations.h"
#include "harness/commands/compare/resume.h"
#include "harness/commands/rerun.h"
#include "harness/findings/compare_kinds.h"
#include "harness/results/text.h"
#include "harness/support/secrets.h"

namespace rankcheck::compare {
namespace {

constexpr int kDefaultRanks = 2;

void check_options(const CompareOptions& options) {
  const std::array relations = {options.against.has_value(), options.against_commit.has_value(),
                                options.resume, options.resume_with.has_value()};
  const auto named = std::ranges::count(relations, true);
  if (named > 1) {
    throw UsageError(
        "--against, --against-commit, --resume and --resume-with each name what to compare with; "
        "give one");
  }
  if (named == 0 && options.axes.ranks.contains(1)) {
    throw UsageError("--ranks 1 leaves nothing to compare: pass 2 or more, or --against");
  }
}

std::vector<std::string> own_options(const CompareOptions& options) {
  std::vector<std::string> words;
  if (options.against) add_option(words, "--against", *options.against);
  if (options.against_commit) add_option(words, "--against-commit", *options.against_commit);
  if (options.resume_with) add_option(words, "--resume-with", *options.resume_with);
  if (options.resume) words.emplace_back("--resume");
  for (const auto& [pattern, axis] : options.sharded) {
    add_option(words, "--sharded", fmt::format("{}:{}", pattern, axis));
  }
  if (options.python && (options.against || options.resume_with)) {
    add_option(words, "--python", *options.python);
  }
  return words;
}

/// It is part of a case's id, so that no baseline takes one relation's findings for another's.
std::optional<std::string> variant_of(const CompareOptions& options) {
  if (options.against) return "against";
  if (options.against_commit) return "commit";
  if (options.resume || options.resume_with) return "resume";
  return std::nullopt;
}

/// A command line that is the value of an option. The shell reads it, so it may set variables.
std::vector<std::string> shell_line(std::string line, const CompareOptions& options) {
  const std::string program = line.substr(0, line.find(' '));
  const std::vector<std::string> start = watch::with_interpreter({program}, options);
  if (options.python) line.replace(0, program.size(), shell_command(start));
  return {"sh", "-c", line};
}

Answer relate_to_commit(Runs& runs, const watch::ScriptSpec& spec, CommitCheckout& commit) {
  Answer answer = against_commit(runs, spec, commit.relocate(spec));
  if (const std::optional<std::string> stand_in = commit.find_stand_in())
    throw NoVerdict(*stand_in);
  std::ranges::copy(commit.notes(), std::back_inserter(answer.notes));
  return answer;
}

Answer relate(Runs& runs, const watch::ScriptSpec& spec, const CompareOptions& options,
              std::optional<CommitCheckout>& commit) {
  if (commit) return relate_to_commit(runs, spec, *commit);
  watch::ScriptSpec reference = spec;
  reference.ranks = 1;
  if (options.against) {
    reference.command = shell_line(*options.against, options);
  }
  return against_one_rank(runs, spec, reference, options);
}

/// Ranks that never reduce their gradients depend on the dealing too, and that is no news.
void add_answer(Judgement& judgement, const Answer& answer, const Ignored& ignored) {
  Judgement related = answer.findings.conclude(ignored);
  const bool ranks_part = std::ranges::any_of(judgement.findings, [](const Finding& each) {
    return each.check == Check::replicas || each.kind == "unsynchronized";
  });
  for (Finding& finding : related.findings) {
    std::erase_if(judgement.findings, [&](const Finding& each) {
      return each.check == finding.check && each.kind == finding.kind;
    });
    const bool follows =
        ranks_part && (finding.kind == kDependsOnDealing || finding.kind == "wrong");
    (follows ? judgement.consequences : judgement.findings).push_back(std::move(finding));
  }
  std::set judged(judgement.judged.begin(), judgement.judged.end());
  judged.insert(related.judged.begin(), related.judged.end());
  judgement.judged.assign(judged.begin(), judged.end());
  judgement.gaps.insert(judgement.gaps.end(), related.gaps.begin(), related.gaps.end());
  judgement.exhibits.errors = answer.errors;
}

/// The script first runs untouched, under the checks of `watch`. Feeding it inputs and weights
/// would erase some of what those find, such as equal batches.
Judgement compare_case(const watch::ScriptCase& each, const CompareOptions& options,
                       std::optional<CommitCheckout>& commit) {
  Runs runs(each.folder.emplace().path(), each.originals, each.tick);
  watch::ScriptSpec spec = each.spec;
  // The runs of a resume come first, as only they can tell how far away the checkpoint is.
  std::optional<Resumption> resumed;
  if (options.resume || options.resume_with) {
    resumed = against_restart(
        runs, spec, options.resume_with ? shell_line(*options.resume_with, options) : spec.command);
  }
  spec.steps = resumed ? resumed->steps : spec.steps.value_or(kDefaultSteps);
  const watch::Watched untouched = runs.watch("", spec);
  Judgement judgement = watch::judge_watched(untouched, spec, options.ignored, each.result);
  if (!judgement.took_step || untouched.observation.trouble(untouched.timed_out)) {
    if (judgement.gaps.empty())
      judgement.gaps.emplace_back("the run broke off, so nothing was compared");
    return judgement;
  }
  try {
    const Answer answer = resumed ? resumed->answer : relate(runs, spec, options, commit);
    add_answer(judgement, answer, options.ignored);
    std::ranges::copy(answer.notes, std::back_inserter(each.result.notes));
  } catch (const NoVerdict& reason) {
    judgement.gaps.emplace_back(reason.what());
  }
  runs.drop_tensors();
  return judgement;
}

}  // namespace

int compare_script(CompareOptions options) {
  return exit_status([&] {
    if (options.axes.ranks.empty()) options.axes.ranks = {kDefaultRanks};
    check_options(options);
    for (const std::optional<std::string>& line : {options.against, options.resume_with}) {
      if (line) add_process_secrets(shell_words(*line));
    }
    std::optional<CommitCheckout> commit;
    if (options.against_commit) commit.emplace(*options.against_commit, options.out);
    return watch::run_script_cases(
        {.name = kCompareScenario,
         .notice =
             fmt::format("The script runs several times. What it overwrites is put back after each "
                         "run, and is in {}/ until then",
                         (fs::path(options.out) / watch::kOriginalsFolder).string()),
         .own_options = own_options(options),
         .variant = variant_of(options),
         .judge =
             [&](const watch::ScriptCase& each) { return compare_case(each, options, commit); }},
        options);
  });
}

}  // namespace rankcheck::compare
