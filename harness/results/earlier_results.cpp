#include "harness/results/earlier_results.h"

#include <fmt/format.h>

#include <fstream>

#include "harness/job/limits.h"
#include "harness/results/results_file.h"
#include "harness/support/user_files.h"

namespace rankcheck {
namespace {

/// A smaller file is parsed, which gives the better message.
constexpr std::uintmax_t kLargeResultsBytes = 1 << 20;

/// The key "tool" comes first or, once a program has sorted the keys, nearly last.
bool names_rankcheck(const fs::path& file, std::uintmax_t size) {
  constexpr std::uintmax_t kEndBytes = 65'536;
  std::ifstream stream(file, std::ios::binary);
  for (const std::uintmax_t offset : {std::uintmax_t{0}, size - kEndBytes}) {
    std::string end(kEndBytes, '\0');
    stream.seekg(static_cast<std::streamoff>(offset)).read(end.data(), std::ssize(end));
    std::erase(end, '\0');  // `report` also reads UTF-16.
    if (end.find("\"rankcheck\"") != std::string::npos) return true;
  }
  return false;
}

}  // namespace

void refuse_unlikely_results(const fs::path& file) {
  std::error_code no_size;  // The reader says why, unless it is a pipe.
  const std::uintmax_t size = fs::file_size(file, no_size);
  if (!no_size && size > kMaxResultsBytes) {
    throw UsageError(
        fmt::format("{} is too long: the limit is {} bytes", file.string(), kMaxResultsBytes));
  }
  const bool is_large = !no_size && size > kLargeResultsBytes;
  if (fs::is_character_file(file, no_size) || (is_large && !names_rankcheck(file, size))) {
    throw UsageError(fmt::format("{} does not hold rankcheck's results", file.string()));
  }
}

std::vector<fs::path> find_earlier_results(const fs::path& path) {
  std::vector<fs::path> files = find_results_files(path);
  for (const fs::path& file : files) {
    refuse_unlikely_results(file);
    refuse_utf16(file);
  }
  return files;
}

}  // namespace rankcheck
