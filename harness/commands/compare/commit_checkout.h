// The user's project as it was at one commit, in a temporary folder, for --against-commit.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/commands/revisions/origins.h"
#include "harness/commands/revisions/relocation.h"
#include "harness/commands/watch/launch.h"

namespace rankcheck::compare {

/// What git does not track is there too, as links: data, environments, and the folders beside the
/// project. The user's repository is only read. There can be one of these at a time.
class CommitCheckout {
 public:
  /// `out` is left out. Throws UsageError if there is no repository here, or no such revision.
  CommitCheckout(const std::string& revision, const fs::path& out);

  /// The same run, of the commit's code.
  watch::ScriptSpec relocate(watch::ScriptSpec spec);

  /// After such runs: why they may not have compared the commit's code with the working tree's.
  [[nodiscard]] std::optional<std::string> find_stand_in() const;

  /// What has come from the working tree although git tracks it.
  [[nodiscard]] std::vector<std::string> notes() const;

 private:
  /// The shim knows it by its name.
  struct Folder {
    Folder();
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;
    ~Folder();

    fs::path path;
  };

  Folder folder_;
  TemporaryFolder imports_;
  revisions::Code code_;
  std::optional<revisions::Relocation> relocation_;
  Variables variables_;
};

}  // namespace rankcheck::compare
