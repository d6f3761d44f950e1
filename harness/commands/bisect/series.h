// A history whose revisions can be set up to run.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/commands/bisect/history.h"
#include "harness/commands/bisect/origins.h"

namespace rankcheck::bisect {

inline constexpr const char* kBuildLog = "build.log";

/// One argument of the `run` or `watch` that tries each revision.
struct Word {
  enum class Role : std::uint8_t {
    plain,
    question,     ///< A file that says what to check, and so must be the same at every step.
    trainer,      ///< A Python file or an executable.
    interpreter,  ///< A program, which the build may have made.
    argument,     ///< Of a watched command: it may be a path, or hold some.
  };

  std::string text;
  Role role = Role::plain;
};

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
