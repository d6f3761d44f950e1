#include "harness/commands/revisions/relocation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>

#include "harness/support/text.h"
#include "harness/support/user_files.h"

namespace rankcheck::revisions {
namespace {

/// Any word is tried as a path, so an error, such as a name that is too long, means "no".
fs::file_type type_of(const fs::path& path) {
  std::error_code ignored;
  return fs::status(path, ignored).type();
}

bool is_file(const fs::path& path) { return type_of(path) == fs::file_type::regular; }
bool is_folder(const fs::path& path) { return type_of(path) == fs::file_type::directory; }
bool is_there(const fs::path& path) { return is_file(path) || is_folder(path); }

/// Without links or dots, except that a link to a file keeps its name.
fs::path real(const fs::path& path) {
  std::error_code error;
  return is_folder(path) ? fs::canonical(path, error) : without_links(path);
}

bool is_script(const fs::path& file) {
  std::ifstream stream(file);
  return file.extension() == ".py" || (stream.get() == '#' && stream.get() == '!');
}

/// Any other src/ is imported as `src.datasets`, say, and must not stand in front of `datasets`.
bool has_src_layout(const fs::path& top) {
  const bool is_packaged =
      is_file(top / "pyproject.toml") || is_file(top / "setup.py") || is_file(top / "setup.cfg");
  return is_packaged && is_folder(top / "src") &&
         std::ranges::none_of(
             fs::directory_iterator(top / "src"),
             [](const fs::directory_entry& entry) { return entry.path().extension() == ".py"; });
}

bool is_in_environment(const fs::path& program) {
  const fs::path top = program.parent_path().parent_path();
  return is_file(program) && program.parent_path().filename() == "bin" &&
         (is_there(top / "pyvenv.cfg") || is_there(top / "conda-meta"));
}

}  // namespace

bool Listing::has(const fs::path& path) const {
  std::string folder = (path / "").lexically_normal();
  if (folder == "./" || folder == ".") return true;
  const auto below = entries.lower_bound(folder);
  if (below != entries.end() && below->starts_with(folder)) return true;
  for (std::size_t slash = 0; (slash = folder.rfind('/')) != std::string::npos;) {
    folder.resize(slash);
    if (entries.contains(folder)) return true;
  }
  return false;
}

fs::path Relocation::folder() const {
  fs::create_directories(places_.tree / places_.start);
  return real(places_.tree / places_.start);
}

/// A relative path counts from the folder of --repo or, if only that finds it, from the caller's.
fs::path Relocation::locate(const fs::path& named) const {
  const fs::path place = real(places_.checkout / places_.start / named);
  const std::optional<fs::path> relative = in_checkout(place);
  const bool is_found = is_there(place) || (relative && is_tracked(*relative));
  return !is_found && is_there(places_.caller / named) ? real(places_.caller / named) : place;
}

std::optional<fs::path> Relocation::in_checkout(const fs::path& place) const {
  const std::optional<fs::path> in_tree = path_within(places_.tree, place);
  return in_tree ? in_tree : path_within(places_.checkout, place);
}

bool Relocation::is_tracked(const fs::path& relative) const {
  return places_.good.has(relative) || places_.bad.has(relative);
}

/// What git does not track and the build did not make, such as data or an environment, stays.
fs::path Relocation::moved(const fs::path& place) const {
  const std::optional<fs::path> relative = in_checkout(place);
  if (!relative) return place;
  const fs::path counterpart = *relative == "." ? places_.tree : places_.tree / *relative;
  return is_there(place) && !is_tracked(*relative) && !is_there(counterpart) ? place : counterpart;
}

Variables Relocation::environment(Variables variables) const {
  const auto moved_entries = [&](const char* name) {
    std::vector<std::string> entries = split(variables[name], ':');
    for (std::string& entry : entries) {
      // A preloaded library with no folder is looked for on the library path.
      const bool is_name =
          name == std::string_view("LD_PRELOAD") && !fs::path(entry).has_parent_path();
      if (!is_name) entry = moved(locate(entry));
    }
    return entries;
  };
  for (const char* name : {"PATH", "LD_LIBRARY_PATH", "LD_PRELOAD"}) {
    if (variables.contains(name))
      variables[name] = fmt::to_string(fmt::join(moved_entries(name), ":"));
  }

  std::vector<std::string> path = moved_entries("PYTHONPATH");
  for (const fs::path& top : {folder(), places_.tree}) {
    for (const fs::path& root : {has_src_layout(top) ? top / "src" : top, top}) {
      if (std::ranges::find(path, root.string()) == path.end()) path.push_back(root);
    }
  }
  std::ranges::stable_partition(
      path, [&](const std::string& entry) { return path_within(places_.tree, entry).has_value(); });
  variables["PYTHONPATH"] = fmt::to_string(fmt::join(path, ":"));
  return variables;
}

std::string Relocation::text(std::string words) const { return rewritten(std::move(words), false); }

std::string Relocation::build(const std::string& command) {
  for (const std::string& word : split(command, ' ')) {
    const fs::path place = locate(word);
    const std::optional<fs::path> relative = in_checkout(place);
    if (relative && is_file(place) && is_script(place) && !is_in_environment(place))
      copy_with_neighbours(*relative);
  }
  return rewritten(command, true);
}

std::string Relocation::rewritten(std::string words, bool moves_untracked_folders) const {
  constexpr std::string_view kSeparators = " \t\n\"'`=:,;&|<>()";
  const std::string top = places_.checkout;
  for (std::size_t at = 0; (at = words.find(top, at)) != std::string::npos;) {
    const std::size_t end =
        std::min(words.find_first_of(kSeparators, at + top.size()), words.size());
    std::string path = words.substr(at, end - at);
    // Not the end of a longer path. An option, such as -I, may come straight before it.
    const std::size_t word_start = words.find_last_of(kSeparators, at) + 1;
    const fs::path place = real(path);
    fs::path target = moved(place);
    const std::optional<fs::path> relative = in_checkout(place);
    if (moves_untracked_folders && target == place && relative && is_folder(place))
      target = places_.tree / *relative;
    if (words.find('/', word_start) == at && target != place) {
      path = path.ends_with('/') ? target / "" : target;
      words.replace(at, end - at, path);
    }
    at += path.size();
  }
  return words;
}

/// A file that both ends have is code under test: the checkout's would bring its faults along.
bool Relocation::copy_if_lacking(const fs::path& relative) {
  const fs::path copy = places_.tree / relative;
  if ((places_.good.has(relative) && places_.bad.has(relative)) ||
      !is_file(places_.checkout / relative) || fs::exists(fs::symlink_status(copy))) {
    return false;
  }
  fs::create_directories(copy.parent_path());
  return fs::copy_file(places_.checkout / relative, copy);
}

/// A script that is newer than the commit may import others that are as new.
void Relocation::copy_with_neighbours(const fs::path& relative) {
  if (!copy_if_lacking(relative)) return;
  notes_.insert(
      fmt::format("{} comes from your checkout where a commit lacks it", relative.string()));
  if (relative.extension() != ".py") return;
  for (const fs::path& other : fs::directory_iterator(places_.checkout / relative.parent_path())) {
    if (other.extension() == ".py") copy_if_lacking(relative.parent_path() / other.filename());
  }
}

/// The checkout's, or else the bad end's.
std::string Relocation::question(const std::string& named) {
  const auto [known, is_new] = questions_.try_emplace(named, locate(named));
  fs::path& place = known->second;
  const std::optional<fs::path> relative = in_checkout(place);
  const bool is_users = is_file(place) && places_.checkout != places_.tree;
  if (is_new && relative && !is_users && is_file(places_.tree / *relative)) {
    place = places_.spare / *relative;
    fs::create_directories(place.parent_path());
    fs::copy_file(places_.tree / *relative, place, fs::copy_options::overwrite_existing);
  }
  return place;
}

std::string Relocation::trainer(const std::string& named) {
  const fs::path place = locate(named);
  const std::optional<fs::path> relative = in_checkout(place);
  if (!relative) return place;
  // A compiled one in the checkout is of whichever commit was built there last.
  if (is_script(place)) copy_with_neighbours(*relative);
  if (is_file(places_.tree / *relative)) return places_.tree / *relative;
  if (!fs::path(named).has_parent_path() && !place.has_extension()) {
    return named;  // Perhaps a built-in one misspelt, and `run` lists those.
  }
  throw Refusal(fmt::format("it has no {}{}", relative->string(),
                            place.extension() == ".py" ? "" : ", and no --build made one"));
}

std::string Relocation::argument(const std::string& named) {
  const std::size_t value_at = is_there(locate(named)) ? 0 : named.find('=') + 1;
  const fs::path value = named.substr(value_at);
  if (value.empty()) return named;
  const fs::path place = locate(value);
  const std::optional<fs::path> relative = in_checkout(place);
  if (relative && is_in_environment(place))
    return named.substr(0, value_at) + moved(place).string();
  if (relative && (value.is_relative() || is_script(place))) copy_with_neighbours(*relative);

  // A word such as "train" may only happen to be the name of a folder.
  const bool is_path = value.string().find_first_of("/.") != std::string::npos;
  const bool counts_from_start = place == real(places_.checkout / places_.start / value);
  if (value.is_relative() && relative && counts_from_start) {
    if (is_folder(place) && !is_there(places_.tree / *relative) && !is_tracked(*relative)) {
      notes_.insert(
          fmt::format("git does not track {}, so the worktree lacks it; to use the "
                      "checkout's, give its absolute path",
                      relative->string()));
    }
    return named;
  }
  const bool is_settled = value.is_absolute() && moved(place) == place;
  if (!is_path || is_settled || !is_there(place)) return text(named);
  return named.substr(0, value_at) + moved(place).string();
}

std::string Relocation::word(const Word& given) {
  switch (given.role) {
    case Word::Role::question:
      return question(given.text);
    case Word::Role::trainer:
      return trainer(given.text);
    case Word::Role::interpreter:
      return fs::path(given.text).has_parent_path() ? moved(locate(given.text)).string()
                                                    : given.text;
    case Word::Role::argument:
      return argument(given.text);
    case Word::Role::line:
      return text(given.text);
    case Word::Role::plain:
      break;
  }
  return given.text;
}

}  // namespace rankcheck::revisions
