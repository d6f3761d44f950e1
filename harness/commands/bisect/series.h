// A history whose revisions can be set up to run.
#pragma once

#include <string>
#include <vector>

#include "harness/commands/bisect/history.h"
#include "harness/commands/revisions/origins.h"
#include "harness/commands/revisions/relocation.h"

namespace rankcheck::bisect {

inline constexpr const char* kBuildLog = "build.log";

using revisions::Code;
using revisions::Word;

/// How to try the revision that was set up last.
struct Setting {
  std::vector<std::string> arguments;
  fs::path folder;
  Variables environment;
  Code code;
  std::vector<std::string> notes = {};  ///< What the user might not expect of it.
};

class Series : public History {
 public:
  /// "commit" or "release".
  [[nodiscard]] virtual std::string noun() const = 0;

  /// Short, for a line of progress and a folder's name.
  [[nodiscard]] virtual std::string label(const Revision& revision) const = 0;
  [[nodiscard]] virtual std::string title(const Revision& revision) const = 0;

  /// The bad end goes first. `logs` gets the output of a build or an installation, and NoVerdict
  /// is thrown if that fails.
  virtual Setting set_up(const Revision& revision, const std::vector<Word>& command,
                         const fs::path& logs) = 0;
};

}  // namespace rankcheck::bisect
