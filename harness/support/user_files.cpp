#include "harness/support/user_files.h"

#include <fmt/format.h>
#include <wordexp.h>

#include <algorithm>
#include <cctype>
#include <fstream>

#include "harness/support/errors.h"

namespace rankcheck {

std::string expand_home(const std::string& path) {
  const std::string first = path.substr(0, path.find('/'));
  const auto is_of_name = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '_' || c == '-';
  };
  if (!first.starts_with('~') || !std::ranges::all_of(first.substr(1), is_of_name)) return path;
  wordexp_t words = {};
  if (::wordexp(first.c_str(), &words, WRDE_NOCMD) != 0) return path;
  const std::string home = words.we_wordc == 1 ? *words.we_wordv : first;
  ::wordfree(&words);
  return home + path.substr(first.size());
}

bool names_path(std::string_view value) {
  return value.find('/') != std::string_view::npos || value.ends_with(".toml") ||
         value.ends_with(".py");
}

bool is_same_file(const fs::path& one, const fs::path& other) {
  std::error_code absent;
  return fs::equivalent(one, other, absent);
}

fs::path without_links(const fs::path& path) {
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(path.parent_path(), error);
  return error ? path : folder / path.filename();
}

std::optional<fs::path> path_within(const fs::path& top, const fs::path& path) {
  fs::path relative = path.lexically_relative(top);
  if (relative.empty() || *relative.begin() == "..") return std::nullopt;
  return relative;
}

void refuse_utf16(const fs::path& file) {
  std::error_code absent;
  if (!fs::is_regular_file(file, absent)) return;  // Reading a pipe would use it up.
  std::string start(2, ' ');
  std::ifstream(file).read(start.data(), std::ssize(start));
  // With no byte-order mark, one byte of its first letter is zero.
  if (start == "\xff\xfe" || start == "\xfe\xff" || std::ranges::count(start, '\0') == 1) {
    throw UsageError(
        fmt::format("{}: the file is in UTF-16, as PowerShell's `>` writes it; save it as UTF-8",
                    file.string()));
  }
}

std::optional<fs::path> find_config() {
  std::error_code error;
  const auto exists = [&](const fs::path& path) {
    return fs::exists(fs::symlink_status(path, error));
  };
  if (exists(kConfigFile)) return kConfigFile;
  std::optional<fs::path> nearest;
  fs::path up;
  for (fs::path folder = fs::current_path(error);; folder = folder.parent_path(), up /= "..") {
    if (!nearest && exists(folder / kConfigFile)) nearest = up / kConfigFile;
    if (exists(folder / ".git")) return nearest;
    if (!folder.has_relative_path()) return std::nullopt;
  }
}

std::optional<fs::path> find_config_out_of_reach() {
  std::error_code error;
  fs::path up = "..";
  for (fs::path folder = fs::current_path(error); folder.has_relative_path(); up /= "..") {
    folder = folder.parent_path();
    if (fs::exists(folder / kConfigFile, error)) return up / kConfigFile;
  }
  return std::nullopt;
}

}  // namespace rankcheck
