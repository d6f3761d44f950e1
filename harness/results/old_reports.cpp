#include "harness/results/old_reports.h"

#include <fmt/format.h>

#include <climits>
#include <cstdint>

#include "harness/job/limits.h"

namespace rankcheck {
namespace {

// The first and the last line of a report, as reports/rankcheck_reports/output.py writes them.
constexpr std::string_view kReportMark = "<!-- Written by rankcheck report. -->";
constexpr std::string_view kChecksumStart = "<!-- rankcheck checksum: ";

/// As zlib computes it.
std::uint32_t crc32_of(std::string_view bytes) {
  constexpr std::uint32_t kPolynomial = 0xedb88320;
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < CHAR_BIT; ++bit) crc = (crc >> 1) ^ ((crc & 1) * kPolynomial);
  }
  return ~crc;
}

bool is_unedited(std::string_view text) {
  const std::size_t end = text.rfind(kChecksumStart);
  return end != std::string_view::npos &&
         text.substr(end) ==
             fmt::format("{}{:08x} -->\n", kChecksumStart, crc32_of(text.substr(0, end)));
}

fs::path name_for_edited(const fs::path& file) {
  for (int number = 1;; ++number) {
    const std::string ending = number == 1 ? "edited" : fmt::format("edited-{}", number);
    fs::path name = fs::path(file).replace_extension(ending + file.extension().string());
    if (!fs::exists(fs::symlink_status(name))) return name;
  }
}

}  // namespace

std::vector<std::string> retire_reports(const fs::path& folder) {
  std::vector<std::string> notes;
  for (const char* name : {"report.html", "summary.md"}) {
    const fs::path file = folder / name;
    std::error_code absent;
    if (!fs::is_regular_file(fs::symlink_status(file, absent))) continue;
    if (fs::file_size(file) > kMaxResultsBytes) continue;
    const std::string text = read_file(file);
    if (is_unedited(text)) {
      fs::remove(file);
    } else if (text.find(kReportMark) != std::string::npos ||
               text.find(kChecksumStart) != std::string::npos) {
      const fs::path kept = name_for_edited(file);
      fs::rename(file, kept);
      notes.push_back(
          fmt::format("{} has an earlier verdict and may have your edits, so it is now {}",
                      file.string(), kept.string()));
    }
  }
  return notes;
}

}  // namespace rankcheck
