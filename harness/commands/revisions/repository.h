// The user's git repository, which is only ever read, and the worktree that borrows from it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/launch/process.h"

namespace rankcheck::revisions {

/// This process's environment, less GIT_DIR and the other variables that name a repository.
const Variables& environment_outside_git();

struct Repository {
  /// The one that holds `folder`. With none, the one that git would use here. Throws UsageError.
  static Repository find(const std::optional<fs::path>& folder);

  /// The commit's full hash. Throws a UsageError that names `option`.
  [[nodiscard]] std::string resolve(const std::string& option, const std::string& revision) const;

  /// What `git ls-files` lists in the checkout, from its top.
  [[nodiscard]] std::vector<std::string> list_files(std::vector<std::string> options) const;

  /// The commits whose parents a shallow clone lacks.
  [[nodiscard]] std::vector<std::string> shallow_commits() const;

  fs::path git_folder;                    ///< Has HEAD.
  fs::path common_folder;                 ///< Has the objects. It is another in a linked worktree.
  std::optional<fs::path> checkout = {};  ///< Its top. A bare repository has none.
  fs::path start = {};                    ///< The folder that was named, from that top.
};

/// A repository of its own that reads another's objects, tags and settings. `git worktree add`
/// would share the refs and the stash with a build, and leave an entry behind if it were killed.
class Worktree {
 public:
  /// `folder` must be absent or empty, and is the caller's to remove.
  Worktree(Repository source, fs::path folder);

  [[nodiscard]] const fs::path& folder() const { return folder_; }

  /// Leaves the commit's files and no others, with the submodules that the source has fetched.
  void check_out(const std::string& commit) const;

  /// Returns the output. This and `check_out` throw HarnessError with git's message.
  std::string git(const std::vector<std::string>& arguments, std::string_view input = "") const;

 private:
  void check_out_submodules() const;

  Repository source_;
  fs::path folder_;
};

}  // namespace rankcheck::revisions
