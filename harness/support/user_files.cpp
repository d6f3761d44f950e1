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

}  // namespace rankcheck
