// The commits of a git repository, each checked out and built in a temporary worktree.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/commands/bisect/series.h"
#include "harness/commands/revisions/relocation.h"
#include "harness/commands/revisions/repository.h"

namespace rankcheck::bisect {

struct Build {
  std::string command;  ///< For `sh`.
  Seconds limit;
};

class Commits : public Series {
 public:
  /// Throws UsageError unless there is a whole stretch of history from `good` to `bad`.
  Commits(const revisions::Repository& repository, const std::string& good, const std::string& bad,
          std::optional<Build> build);

  [[nodiscard]] Bounds ends() const override { return ends_; }
  [[nodiscard]] std::vector<Revision> suspects(const Bounds& bounds) const override;
  [[nodiscard]] Revision choose(const Bounds& bounds) const override;
  [[nodiscard]] std::vector<Revision> parents(const Revision& revision) const override;

  [[nodiscard]] std::string noun() const override { return "commit"; }
  [[nodiscard]] std::string label(const Revision& revision) const override;
  [[nodiscard]] std::string title(const Revision& revision) const override;
  Setting set_up(const Revision& revision, const std::vector<Word>& command,
                 const fs::path& logs) override;

  /// Returns the folder in which commands run.
  [[nodiscard]] fs::path check_out(const Revision& revision) const;

 private:
  [[nodiscard]] std::vector<std::string> list(const Bounds& bounds, const char* option) const;
  void check_ends(const revisions::Repository& repository) const;

  Bounds ends_;
  std::optional<Build> build_;
  TemporaryFolder scratch_;
  revisions::Worktree worktree_;
  Code code_;
  std::optional<revisions::Relocation> relocation_;
};

}  // namespace rankcheck::bisect
