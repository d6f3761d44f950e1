#include "harness/commands/revisions/origins.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/support/has.h"
#include "harness/support/layout.h"
#include "harness/support/text.h"
#include "harness/support/user_files.h"

namespace rankcheck::revisions {
namespace {

bool is_own(const Code& code, const Import& import) {
  const std::optional<fs::path> inside = path_within(code.tree, import.file);
  return inside && std::ranges::find(*inside, "site-packages") == inside->end();
}

/// What Python imports `file` as a part of: the outermost package round it, or else itself.
fs::path outermost_module(const fs::path& tree, fs::path file) {
  while (file.has_parent_path() && fs::exists(tree / file.parent_path() / "__init__.py")) {
    file = file.parent_path();
  }
  return file;
}

/// A namesake, such as a folder of tests named after the library that they cover, is no copy.
bool has_most_files_of(const fs::path& package, const fs::path& copy) {
  int balance = 0;
  for (const fs::path& file : fs::recursive_directory_iterator(package)) {
    if (file.extension() != ".py") continue;
    balance += fs::exists(copy / file.lexically_relative(package)) ? 1 : -1;
  }
  return balance > 0;
}

/// Nor is every utils.py a copy of another.
bool has_most_lines_of(const fs::path& module, const fs::path& copy) {
  const std::vector<std::string> lines = split(read_file(module), '\n');
  const std::vector<std::string> theirs = split(read_file(copy), '\n');
  const auto is_shared = [&](const std::string& line) { return has(theirs, line); };
  return 2 * std::ranges::count_if(lines, is_shared) >= std::ssize(lines);
}

/// Whether `import` is a copy of `module` in which the `changed` file is not as the tree has it.
bool is_stale_copy(const Import& import, const fs::path& module, const fs::path& changed) {
  const bool is_package = import.file.filename() == "__init__.py";
  const fs::path copy = is_package ? import.file.parent_path() : import.file;
  if (copy.filename() != module.filename() || !fs::exists(copy)) return false;
  const fs::path twin = is_package ? copy / changed.lexically_relative(module) : copy;
  if (fs::is_regular_file(twin) && read_file(twin) == read_file(changed)) return false;
  return is_package ? has_most_files_of(module, copy) : has_most_lines_of(module, copy);
}

}  // namespace

void record_imports(const Code& code, const fs::path& folder, Variables& environment) {
  fs::create_directories(folder / "imports");
  fs::copy_file(python_folder() / "rankcheck/_origin.py", folder / "sitecustomize.py");
  prepend_path(environment, "PYTHONPATH", folder);
  environment["_RANKCHECK_BISECT_TREE"] = code.tree;
  // Under `bisect`, the checkout of `compare` is itself a tree that stands for the user's.
  std::string& checkouts = environment["_RANKCHECK_BISECT_CHECKOUT"];
  checkouts = code.checkout.string() + (checkouts.empty() ? "" : "\n" + checkouts);
  environment["_RANKCHECK_BISECT_RECORDS"] = folder / "imports";
  // Bytecode could go into the checkout, or outlive its commit under a PYTHONPYCACHEPREFIX.
  environment["PYTHONDONTWRITEBYTECODE"] = "1";
}

std::vector<Import> read_imports(const fs::path& folder) {
  std::vector<Import> imports;
  for (const fs::path& record : fs::directory_iterator(folder / "imports")) {
    const std::vector<std::string> fields = split(read_file(record), '\0');
    for (std::size_t at = 0; at + 1 < fields.size(); at += 2) {
      const Import import{fields[at], fields[at + 1]};
      if (!has(imports, import)) imports.push_back(import);
    }
  }
  return imports;
}

std::set<std::string> own_names(const Code& code, const std::vector<Import>& imports) {
  std::set<std::string> names;
  for (const Import& import : imports) {
    if (is_own(code, import)) names.insert(import.name);
  }
  return names;
}

std::optional<std::string> find_stand_in(const Code& code, const std::vector<Import>& imports,
                                         const std::set<std::string>& own) {
  std::vector<Import> foreign = imports;
  std::erase_if(foreign, [&](const Import& import) { return is_own(code, import); });

  for (const fs::path& changed : code.changed) {
    if (!fs::is_regular_file(code.tree / changed)) continue;
    const fs::path module = outermost_module(code.tree, changed);
    for (const Import& import : foreign) {
      if (!is_stale_copy(import, code.tree / module, code.tree / changed)) continue;
      return fmt::format("Python took {} from {}, which differs from the {} under test; {}",
                         import.name, import.file.string(), module.string(),
                         module.has_parent_path()
                             ? fmt::format("put {} on PYTHONPATH", module.parent_path().string())
                             : "something imports that copy first, or puts it first on sys.path");
    }
  }
  for (const Import& import : foreign) {
    if (!own.contains(import.name)) continue;
    return fmt::format("Python took {} from {}, and not from the code under test", import.name,
                       import.file.string());
  }
  return std::nullopt;
}

}  // namespace rankcheck::revisions
