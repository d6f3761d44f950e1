#include "harness/support/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "harness/support/rank_set.h"

namespace rankcheck {

std::string signal_name(int signal) {
  // Each thread has its own buffer in glibc, whatever POSIX allows.
  return fmt::format("signal {} ({})", signal, ::strsignal(signal));
}

std::string describe_status(int status) {
  return WIFSIGNALED(status) ? "died of " + signal_name(WTERMSIG(status))
                             : fmt::format("exited with status {}", WEXITSTATUS(status));
}

std::string name_ranks(std::span<const int> ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + describe_numbers({ranks.begin(), ranks.end()});
}

std::string describe_activities(std::span<const std::string> activities) {
  std::vector<std::string> lines;
  for (auto first = activities.begin(); first != activities.end(); ++first) {
    if (std::find(activities.begin(), first, *first) != first) continue;
    std::vector<int> ranks;
    for (int rank = 0; rank < std::ssize(activities); ++rank) {
      if (activities[rank] == *first) ranks.push_back(rank);
    }
    lines.push_back(fmt::format("{}: {}", name_ranks(ranks), *first));
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

std::string count_of(std::size_t count, std::string_view noun) {
  if (count == 1) return fmt::format("1 {}", noun);
  return fmt::format("{} {}{}", count, noun, noun.ends_with("ch") ? "es" : "s");
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    if (end > start) pieces.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

std::string last_lines(const fs::path& log, int count) {
  constexpr std::streamoff kMostBytes = 4096;
  std::ifstream file(log, std::ios::binary | std::ios::ate);
  const auto start = std::max<std::streamoff>(0, std::streamoff(file.tellg()) - kMostBytes);
  file.seekg(start);
  std::string text(kMostBytes, '\0');
  text.resize(file.read(text.data(), kMostBytes).gcount());
  // The rest of a word that was cut may be a credential's, which could no longer be recognised.
  constexpr std::size_t kLongestCutWord = 512;
  const std::size_t space = text.find_first_of(" \n");
  if (start > 0 && space < kLongestCutWord) text.erase(0, space + 1);
  while (text.ends_with('\n')) text.pop_back();
  for (std::size_t at = text.size(); at > 0; --at) {
    if (text[at - 1] == '\n' && --count == 0) return text.substr(at);
  }
  return text;
}

}  // namespace rankcheck
