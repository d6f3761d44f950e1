// Makes sure that the Python code which ran in a step was the revision's own.
// python/rankcheck/_origin.py is the half that runs in each Python process.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/launch/environment.h"
#include "harness/support/files.h"

namespace rankcheck::revisions {

/// A package or a top-level module, and the file that a process took it from.
struct Import {
  std::string name;
  fs::path file;

  bool operator==(const Import&) const = default;
};

/// Where the code under test is.
struct Code {
  fs::path tree;
  fs::path checkout;  ///< Imports from here are led to the tree.
  /// The Python files that differ between the ends, from the tree's top.
  std::vector<fs::path> changed = {};
  bool must_be_imported = false;  ///< A release must; a commit may have only a script to run.
};

/// Has the Python processes that get `environment` record their imports in `folder`, a new one.
void record_imports(const Code& code, const fs::path& folder, Variables& environment);
std::vector<Import> read_imports(const fs::path& folder);

/// The names of those that came from the tree.
std::set<std::string> own_names(const Code& code, const std::vector<Import>& imports);

/// Tells of an import that stood in for the tree's code: it has one of the names that must be the
/// tree's `own`, or is a copy of a changed package from another revision.
std::optional<std::string> find_stand_in(const Code& code, const std::vector<Import>& imports,
                                         const std::set<std::string>& own);

}  // namespace rankcheck::revisions
