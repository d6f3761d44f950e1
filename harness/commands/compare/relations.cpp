#include "harness/commands/compare/relations.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/comparison/commit.h"
#include "harness/checks/comparison/ranks.h"
#include "harness/findings/compare_kinds.h"

namespace rankcheck::compare {
namespace {

/// A finding that is in doubt counts if a second attempt, from other weights, has it at that step.
Answer confirmed(const std::function<Answer(int attempt)>& attempt) {
  Answer answer = attempt(0);
  if (answer.doubts.empty()) return answer;
  Answer second = attempt(1);
  std::ranges::move(second.findings.conclude().findings, std::back_inserter(second.doubts));
  for (Finding& doubt : std::exchange(answer.doubts, {})) {
    const auto is_same = [&](const Finding& each) {
      // A count may well come out alike at one evaluation, and differ at the next.
      return each.check == doubt.check &&
             (doubt.check == Check::metrics ? each.source == doubt.source
                                            : each.step == doubt.step);
    };
    if (std::ranges::any_of(second.doubts, is_same)) answer.findings.note(std::move(doubt));
  }
  return answer;
}

std::string run_name(const char* name, int attempt) {
  return fmt::format("{}{}", name, attempt == 0 ? "" : "-again");
}

}  // namespace

Answer against_one_rank(Runs& runs, const watch::ScriptSpec& spec,
                        const watch::ScriptSpec& reference, const CompareOptions& options) {
  return confirmed([&](int attempt) {
    SketchSettings settings{.attempt = attempt, .sharded = options.sharded};
    const auto record = [&](const char* name, const char* what, const watch::ScriptSpec& each) {
      return runs.record(run_name(name, attempt), what, each, settings);
    };
    const Recordings single = record("one-rank", "on one rank", reference);
    settings.reference = runs.folder_of(run_name("one-rank", attempt));
    Recordings plain = record("plain", "from one rank's weights", spec);

    // Another seed shows whether all that is random has been seen, and is replaced.
    SketchSettings moved = settings;
    moved.inputs = "reference";
    moved.seed = 1;
    moved.nudge = nudge_for(roundoff_of(single, plain));
    const Recordings nudged =
        runs.record(run_name("nudged", attempt), "with its weights nudged", reference, moved);

    const auto feed = [&](const char* name, const char* plain_name) {
      settings.plain = runs.folder_of(run_name(plain_name, attempt));
      settings.inputs = "reference";
      return record(name, "on one rank's inputs", spec);
    };
    Recordings fed = feed("fed", "plain");
    // The ranks may have had one batch only because they shared the number that picks it.
    if (fed.front().split.data_size == 1 &&
        std::ranges::any_of(plain, &Recording::has_taken_coins)) {
      settings.inputs = "own";
      settings.shares_coins = false;
      plain = record("plain-unshared", "from one rank's weights", spec);
      fed = feed("fed-unshared", "plain-unshared");
    }

    Answer answer;
    const Trio trio(fed, single, nudged);
    const Split& split = fed.front().split;
    bool depends_on_dealing = false;
    if (split.data_size > 1 && !split.splits_sequence) {
      settings.inputs = "dealt";
      const Recordings dealt = record("dealt", "with its samples dealt anew", spec);
      const auto rotated = [&] {
        settings.inputs = "rotated";
        return record("rotated", "with its rows in another order", spec);
      };
      const bool is_accepted =
          options.ignored.contains(check_and_kind(Check::gradient, kDependsOnDealing));
      depends_on_dealing = judge_dealing(trio, plain, dealt, rotated, is_accepted, answer);
    }
    judge_against_one_rank(trio, depends_on_dealing, answer);
    judge_data(trio, plain, answer);
    runs.drop_tensors();
    return answer;
  });
}

Answer against_commit(Runs& runs, const watch::ScriptSpec& spec,
                      const watch::ScriptSpec& at_commit) {
  return confirmed([&](int attempt) {
    SketchSettings settings{.changes_layout = false, .attempt = attempt};
    const Recordings before =
        runs.record(run_name("commit", attempt), "at the commit", at_commit, settings);
    const Recordings now =
        runs.record(run_name("tree", attempt), "of the working tree", spec, settings);
    settings.nudge = nudge_for(roundoff_of(before, now));
    const Recordings nudged =
        runs.record(run_name("nudged", attempt), "with its weights nudged", at_commit, settings);
    Answer answer;
    judge_against_commit(Trio(now, before, nudged), answer);
    return answer;
  });
}

}  // namespace rankcheck::compare
