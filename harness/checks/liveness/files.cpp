#include "harness/checks/liveness/files.h"

#include <fmt/format.h>

#include <algorithm>

namespace rankcheck::watch {
namespace {

constexpr std::size_t kMostRemembered = 1024;

}  // namespace

void FileChecks::add(int rank, FileAccess access) {
  findings_.judged.insert(Check::checkpoint);
  const Entry entry{rank, std::move(access)};
  const FileAccess& own = entry.access;
  for (const Entry& earlier : recent_) {
    const FileAccess& other = earlier.access;
    if (earlier.rank == rank || other.round != own.round || other.path != own.path) continue;
    if (other.locked && own.locked) continue;
    if (own.access == "write" && other.access == "write") {
      earlier.rank < rank ? check_writers(earlier, entry) : check_writers(entry, earlier);
    } else if ((own.access == "read") != (other.access == "read")) {
      own.access == "read" ? check_reader(entry, earlier) : check_reader(earlier, entry);
    }
  }
  if (recent_.size() == kMostRemembered) recent_.pop_front();
  recent_.push_back(entry);
}

void FileChecks::check_writers(const Entry& first, const Entry& second) {
  findings_.note(
      {.check = Check::checkpoint,
       .kind = "several-writers",
       .rank = second.rank,
       .step = second.access.step,
       .message = fmt::format("writes {}, as rank {} does", second.access.path, first.rank),
       .detail = "nothing makes one wait for the other, so the file can end up a mix of both",
       .likely = "write it on rank 0 alone, or put the rank into its name",
       .source = second.access.source});
}

/// A reader may have polled for the file's arrival by a rename, or for a marker written after it.
void FileChecks::check_reader(const Entry& reader, const Entry& writer) {
  const FileAccess& read = reader.access;
  const FileAccess& write = writer.access;
  const bool is_announced = std::ranges::any_of(recent_, [&](const Entry& each) {
    return each.rank == writer.rank && write.time < each.access.time &&
           each.access.time < read.time && each.access.access != "read";
  });
  if (write.time < read.time && (write.access == "replace" || is_announced)) return;
  findings_.note(
      {.check = Check::checkpoint,
       .kind = "read-too-early",
       .rank = reader.rank,
       .step = read.step,
       .message =
           fmt::format("loads {} without waiting for rank {} to save it", read.path, writer.rank),
       .detail = fmt::format("rank {} saves it at {}", writer.rank, write.source.value_or("?")),
       .likely = "call dist.barrier() between the save and the load",
       .source = read.source});
}

}  // namespace rankcheck::watch
