#include "harness/commands/compare/commit_checkout.h"

#include <fmt/format.h>

#include "harness/commands/revisions/repository.h"
#include "harness/rank/shim/journal.h"
#include "harness/support/scratch.h"
#include "harness/support/text.h"
#include "harness/support/user_files.h"

namespace rankcheck::compare {
namespace {

/// An untracked folder with more than this in it is one link. A smaller one is a real folder of
/// links, as a script may well clear its output folder, and `rmtree` refuses a link.
constexpr int kMostMirroredEntries = 2000;

revisions::Repository find_repository() {
  try {
    revisions::Repository repository = revisions::Repository::find(std::nullopt);
    if (repository.checkout) return repository;
  } catch (const UsageError& error) {
    const std::string_view text = error.what();  // Git's own words follow the first line.
    throw UsageError(fmt::format("--against-commit: cannot use {} as a git repository{}",
                                 fs::current_path().string(), text.substr(text.find('\n'))));
  }
  throw UsageError("--against-commit: this git repository has no working tree to compare");
}

bool is_taken(const fs::path& path) {
  std::error_code unknown;
  return fs::exists(fs::symlink_status(path, unknown));
}

bool is_small_folder(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(fs::symlink_status(path, error))) return false;
  if (is_taken(path / "pyvenv.cfg") || is_taken(path / "conda-meta")) return false;
  int count = 0;
  for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    if (++count > kMostMirroredEntries) return false;
  }
  return !error;
}

/// Makes `from` appear at `to`, as far as the commit has nothing there.
void mirror(const fs::path& from, const fs::path& to, const fs::path& out) {
  // Neither bytecode nor a package that has since replaced a module may stand in for the commit's.
  if (from == out || from.filename() == "__pycache__" || is_taken(to.string() + ".py")) return;
  std::error_code error;
  fs::create_directories(to.parent_path(), error);
  if (error) return;  // The commit has a file where there is now a folder.
  const bool has_folder = fs::is_directory(fs::symlink_status(to, error));
  if (is_taken(to) && !(has_folder && fs::is_directory(from, error))) return;
  if (has_folder || is_small_folder(from)) {
    fs::create_directory(to);
    for (const fs::path& each : fs::directory_iterator(from, error)) {
      mirror(each, to / each.filename(), out);
    }
  } else if (from.extension() == ".py" && fs::is_regular_file(from, error)) {
    fs::copy_file(from, to);  // Python would follow a link, and import from the folder at its end.
  } else {
    fs::create_symlink(from, to);
  }
}

/// So that a path such as ../data leads where it does from the user's checkout.
void link_neighbours(fs::path checkout, fs::path tree) {
  while (checkout.has_relative_path()) {
    checkout = checkout.parent_path();
    tree = tree.parent_path();
    std::error_code ignored;
    for (const fs::path& each : fs::directory_iterator(checkout, ignored)) {
      fs::create_symlink(each, tree / each.filename(), ignored);
    }
  }
}

revisions::Listing listing_of(const std::vector<std::string>& paths) {
  return {{paths.begin(), paths.end()}};
}

}  // namespace

CommitCheckout::Folder::Folder() : path(scratch_root() / originals::kCheckoutFolder) {}
CommitCheckout::Folder::~Folder() { remove_tree(path); }

CommitCheckout::CommitCheckout(const std::string& revision, const fs::path& out) {
  const revisions::Repository repository = find_repository();
  const std::string commit = repository.resolve("--against-commit", revision);
  code_.checkout = *repository.checkout;
  code_.tree = folder_.path / code_.checkout.relative_path();
  const revisions::Worktree worktree(repository, code_.tree);
  worktree.check_out(commit);
  const std::vector<std::string> files = split(worktree.git({"ls-files", "-z"}), '\0');
  for (const fs::path file : files) {
    const fs::path then = code_.tree / file;
    const fs::path now = code_.checkout / file;
    if (file.extension() != ".py" || !fs::is_regular_file(then)) continue;
    if (!fs::is_regular_file(now) || read_file(now) != read_file(then))
      code_.changed.push_back(file);
  }

  const fs::path own_out = fs::weakly_canonical(fs::absolute(out));
  for (std::string name : repository.list_files({"--others", "--directory"})) {
    if (name.ends_with('/')) name.pop_back();
    mirror(code_.checkout / name, code_.tree / name, own_out);
  }
  link_neighbours(code_.checkout, code_.tree);

  relocation_.emplace(revisions::Places{.caller = fs::current_path(),
                                        .checkout = code_.checkout,
                                        .start = repository.start,
                                        .tree = code_.tree,
                                        .spare = {},
                                        .good = listing_of(files),
                                        .bad = listing_of(repository.list_files({}))});
  variables_ = current_environment();
  for (const char* name : {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH"}) {
    if (variables_.contains(name)) variables_[name] = relocation_->text(variables_[name]);
  }
  revisions::record_imports(code_, imports_.path(), variables_);
}

watch::ScriptSpec CommitCheckout::relocate(watch::ScriptSpec spec) {
  spec.folder = relocation_->folder();
  for (std::string& word : spec.command) {
    word = relocation_->word({word, revisions::Word::Role::argument});
  }
  spec.variables = variables_;
  return spec;
}

/// An installed copy of the project is what both runs import, so it differs from one of the two.
std::optional<std::string> CommitCheckout::find_stand_in() const {
  std::vector<revisions::Import> imports = revisions::read_imports(imports_.path());
  if (auto found = revisions::find_stand_in(code_, imports, {})) return found;
  std::erase_if(imports, [&](const revisions::Import& each) {
    return path_within(code_.tree, each.file).has_value();
  });
  revisions::Code working = code_;
  working.tree = code_.checkout;
  return revisions::find_stand_in(working, imports, {});
}

std::vector<std::string> CommitCheckout::notes() const {
  return {relocation_->notes().begin(), relocation_->notes().end()};
}

}  // namespace rankcheck::compare
