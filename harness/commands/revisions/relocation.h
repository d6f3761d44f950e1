// Turns a command and an environment that were meant for the user's checkout into the worktree's.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/commands/revisions/errors.h"
#include "harness/launch/environment.h"
#include "harness/support/files.h"

namespace rankcheck::revisions {

/// One argument of the command that tries a revision.
struct Word {
  enum class Role : std::uint8_t {
    plain,
    question,     ///< A file that says what to check, and so must be the same at every step.
    trainer,      ///< A Python file or an executable.
    interpreter,  ///< A program, which the build may have made.
    argument,     ///< Of a watched command: it may be a path, or hold some.
    line,         ///< A whole command, for the shell.
  };

  std::string text;
  Role role = Role::plain;
};

/// The files and submodules of one commit, by their paths from its top.
struct Listing {
  std::set<std::string> entries;

  /// Also true of a folder that holds an entry, and of a path in a submodule.
  [[nodiscard]] bool has(const fs::path& path) const;
};

struct Places {
  fs::path caller;    ///< Where rankcheck was started.
  fs::path checkout;  ///< Its top. For a bare repository, the same as `tree`.
  fs::path start;     ///< The folder of --repo, from either top.
  fs::path tree;
  fs::path spare;  ///< Keeps files from one step to the next.
  Listing good;
  Listing bad;
};

/// What it gives depends on what the worktree has, so ask again after a checkout and after a build.
class Relocation {
 public:
  explicit Relocation(Places places) : places_(std::move(places)) {}

  /// Where commands run. It is made if the commit lacks it.
  [[nodiscard]] fs::path folder() const;

  /// Moves the entries of the search paths, and puts the worktree's packages first.
  [[nodiscard]] Variables environment(Variables variables) const;

  /// Moves each absolute path in it that leads into the checkout.
  [[nodiscard]] std::string text(std::string words) const;

  /// The same for the command of --build, except that untracked folders move too, since it may
  /// write there. Its scripts are copied as by `word`.
  std::string build(const std::string& command);

  /// Also copies a file that one of the ends lacks from the checkout, where this commit lacks it.
  /// Throws Refusal if there is no trainer.
  std::string word(const Word& given);

  /// What `word` has copied, or could not.
  [[nodiscard]] const std::set<std::string>& notes() const { return notes_; }

 private:
  [[nodiscard]] fs::path locate(const fs::path& named) const;
  [[nodiscard]] std::optional<fs::path> in_checkout(const fs::path& place) const;
  [[nodiscard]] bool is_tracked(const fs::path& relative) const;
  [[nodiscard]] fs::path moved(const fs::path& place) const;
  [[nodiscard]] std::string rewritten(std::string words, bool moves_untracked_folders) const;
  bool copy_if_lacking(const fs::path& relative);
  void copy_with_neighbours(const fs::path& relative);
  std::string question(const std::string& named);
  std::string trainer(const std::string& named);
  std::string argument(const std::string& named);

  Places places_;
  std::map<std::string, fs::path> questions_;
  std::set<std::string> notes_;
};

}  // namespace rankcheck::revisions
