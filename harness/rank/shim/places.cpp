#include "harness/rank/shim/places.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "harness/rank/shim/originals.h"

namespace rankcheck::originals {
namespace {

/// What is in these is made again when it is lost.
constexpr auto kCaches = std::to_array<std::string_view>(
    {"/__pycache__/", "/torchinductor_", "/.triton/", "/.nv/", "/__KMP_REGISTERED_LIB"});
constexpr auto kCacheVariables = std::to_array({"XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME"});

Settings current;
std::array<Path, kCacheVariables.size() + 1> cache_folders = {};  // And ~/.cache.

/// At the start, since a program may clear or overwrite its environment.
[[gnu::constructor]] void read_settings() {
  const auto read = [](Path& path, const char* variable) {
    if (const char* value = std::getenv(variable)) print(path, "%s", value);
  };
  read(current.copies, kCopiesVariable);
  read(current.notes, kNotesVariable);
  read(current.work, kWorkVariable);
  read(current.journal, kJournalVariable);
  read(current.out, kOutVariable);
  read(current.scratch, kScratchVariable);
  for (std::size_t i = 0; i < kCacheVariables.size(); ++i)
    read(cache_folders[i], kCacheVariables[i]);
  if (const char* home = std::getenv("HOME")) print(cache_folders.back(), "%s/.cache", home);
  if (const char* since = std::getenv(kSinceVariable))
    current.since_ns = std::strtoll(since, nullptr, 10);
}

bool find_path(const OpenFile& file, Path& path) {
  std::array<char, 32> link = {};
  static_cast<void>(std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", file.get()));
  return file.get() >= 0 && ::readlink(link.data(), path.data(), path.size() - 1) > 0 &&
         path[0] == '/';
}

/// For a file that is not there, in a folder that is.
bool find_free_path(int folder, const char* name, Path& path) {
  Path given;
  if (!print(given, name[0] == '/' ? "/.%s" : "./%s", name)) return false;
  for (std::size_t end = std::strlen(given.data()); given[--end] == '/';) given[end] = '\0';
  char* const slash = std::strrchr(given.data(), '/');
  if (slash == nullptr) return false;
  *slash = '\0';
  Path parent = {};
  return find_path(OpenFile(folder, given.data(), O_PATH), parent) &&
         print(path, "%s/%s", parent[1] == '\0' ? "" : parent.data(), slash + 1);
}

}  // namespace

const Settings& settings() { return current; }

Place::Place(int folder, const char* name, Links links) {
  const OpenFile file(folder, name, O_PATH | (links == Links::keep ? O_NOFOLLOW : 0));
  const bool is_found = file.get() < 0 ? errno == ENOENT && find_free_path(folder, name, path)
                                       : ::statx(file.get(), "", AT_EMPTY_PATH,
                                                 STATX_BASIC_STATS | STATX_BTIME, &status) == 0 &&
                                             status.stx_nlink > 0 && find_path(file, path);
  if (is_found) return;
  path[0] = '\0';
  status = {};
}

Place Place::parent() const {
  Path folder = path;
  if (char* const slash = std::strrchr(folder.data(), '/')) slash[1] = '\0';
  return {AT_FDCWD, folder.data(), Links::follow};
}

const char* below(std::string_view folder, const char* path) {
  const bool is_below =
      !folder.empty() && std::string_view(path).starts_with(folder) && path[folder.size()] == '/';
  return is_below ? path + folder.size() : nullptr;
}

/// A project may live under a folder named .cache, as a CI job's does, or keep its checkpoints in
/// one.
bool is_cache(const char* path) {
  const char* const in_work = below(current.work.data(), path);
  const std::string_view name = in_work != nullptr ? in_work : path;
  if (below("/proc", path) != nullptr || below("/sys", path) != nullptr) return true;
  if (in_work == nullptr && name.find("/.cache/") != std::string_view::npos) return true;
  return std::ranges::any_of(
             kCaches, [&](auto each) { return name.find(each) != std::string_view::npos; }) ||
         std::ranges::any_of(cache_folders, [&](const Path& cache) {
           return below(cache.data(), path) != nullptr &&
                  below(cache.data(), current.work.data()) == nullptr;
         });
}

}  // namespace rankcheck::originals

[[gnu::visibility("default")]] void rankcheck_read_settings() {
  rankcheck::originals::read_settings();
}
