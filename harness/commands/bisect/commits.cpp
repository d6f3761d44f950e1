#include "harness/commands/bisect/commits.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/support/text.h"

namespace rankcheck::bisect {
namespace {

constexpr std::size_t kLabelDigits = 10;

revisions::Listing list_files(const revisions::Worktree& worktree, const Revision& commit) {
  const std::vector<std::string> paths =
      split(worktree.git({"ls-tree", "-rz", "--name-only", commit}), '\0');
  return {{paths.begin(), paths.end()}};
}

}  // namespace

Commits::Commits(const revisions::Repository& repository, const std::string& good,
                 const std::string& bad, std::optional<Build> build)
    : ends_{repository.resolve("--bad", bad), {repository.resolve("--good", good)}},
      build_(std::move(build)),
      worktree_(repository, scratch_.path() / "worktree"),
      code_{worktree_.folder(), repository.checkout.value_or(worktree_.folder())} {
  check_ends(repository);
  // `git bisect start` needs a HEAD.
  worktree_.git({"update-ref", "--no-deref", "HEAD", ends_.bad});
  const std::string changed = worktree_.git(
      {"diff-tree", "-r", "-z", "--name-only", ends_.good.front(), ends_.bad, "--", "*.py"});
  for (const std::string& path : split(changed, '\0')) code_.changed.emplace_back(path);
  relocation_.emplace(revisions::Places{.caller = fs::current_path(),
                                        .checkout = code_.checkout,
                                        .start = repository.start,
                                        .tree = code_.tree,
                                        .spare = scratch_.path() / "spare",
                                        .good = list_files(worktree_, ends_.good.front()),
                                        .bad = list_files(worktree_, ends_.bad)});
}

void Commits::check_ends(const revisions::Repository& repository) const {
  if (ends_.bad == ends_.good.front()) throw UsageError("--good and --bad are the same commit");
  const std::vector<Revision> range = list(ends_, "--boundary");
  if (range.empty()) throw UsageError("--bad is an ancestor of --good; are they swapped?");

  const std::vector<Revision> shallow = repository.shallow_commits();
  if (const auto cut = std::ranges::find_first_of(range, shallow); cut != range.end()) {
    throw UsageError(
        fmt::format("this shallow clone lacks the commits before {}; run `git fetch --unshallow`",
                    label(*cut)));
  }
  if (!range.back().starts_with('-')) throw UsageError("--good and --bad share no history");
}

std::vector<std::string> Commits::list(const Bounds& bounds, const char* option) const {
  std::string range = bounds.bad + "\n";
  for (const Revision& good : bounds.good) range += fmt::format("^{}\n", good);
  return split(worktree_.git({"rev-list", option, "--stdin"}, range), '\n');
}

std::vector<Revision> Commits::suspects(const Bounds& bounds) const {
  return list(bounds, "--topo-order");
}

Revision Commits::choose(const Bounds& bounds) const {
  // The commits just outside the suspects stand for the good ones. Unlike those, they all lead to
  // the bad one, so git does not ask for merge bases: the search tries one if the answer needs it.
  std::vector<std::string> start = {"bisect", "start", "--no-checkout", bounds.bad};
  std::vector<std::string> skip = {"bisect", "skip"};
  for (const std::string& line : list(bounds, "--boundary")) {
    if (line.starts_with('-')) start.push_back(line.substr(1));
    if (bounds.skipped.contains(line)) skip.push_back(line);
  }
  start.emplace_back("--");
  worktree_.git(start);
  if (skip.back() != "skip") worktree_.git(skip);
  return worktree_.git({"rev-parse", "BISECT_HEAD"});
}

std::vector<Revision> Commits::parents(const Revision& revision) const {
  return split(worktree_.git({"rev-parse", revision + "^@"}), '\n');
}

std::string Commits::label(const Revision& revision) const {
  return revision.substr(0, kLabelDigits);
}

std::string Commits::title(const Revision& revision) const {
  const std::string text =
      worktree_.git({"rev-list", "-1", "--encoding=UTF-8", "--format=%s%x00", revision, "--"});
  const std::size_t start = text.find('\n') + 1;  // After the line "commit HASH".
  return text.substr(start, text.find('\0') - start);
}

fs::path Commits::check_out(const Revision& revision) const {
  worktree_.check_out(revision);
  return relocation_->folder();
}

Setting Commits::set_up(const Revision& revision, const std::vector<Word>& command,
                        const fs::path& logs) {
  try {
    worktree_.check_out(revision);
  } catch (const HarnessError& error) {
    throw NoVerdict(error.what());
  }
  if (build_) {
    const ProcessEnd end =
        run_logged({{"/bin/sh", "-c", relocation_->build(build_->command)},
                    relocation_->environment(revisions::environment_outside_git()),
                    relocation_->folder()},
                   logs / kBuildLog, build_->limit);
    if (!end.succeeded()) throw NoVerdict(describe_failure("the build", end, logs / kBuildLog));
  }

  Setting setting{{}, relocation_->folder(), {}, code_};
  for (const Word& word : command) setting.arguments.push_back(relocation_->word(word));
  setting.environment = relocation_->environment(revisions::environment_outside_git());
  setting.notes.assign(relocation_->notes().begin(), relocation_->notes().end());
  return setting;
}

}  // namespace rankcheck::bisect
