#include "harness/checks/consistency/files.h"

#include <fmt/format.h>

#include <algorithm>

namespace rankcheck::watch {

using Kind = FileAccess::Kind;

void FileChecks::add(int rank, FileAccess access) {
  findings_.judge(Check::checkpoint);
  const Entry own{rank, std::move(access)};
  for (const Entry& other : log_.add(own)) {
    if (own.access.access == Kind::write && other.access.access == Kind::write) {
      other.rank < rank ? check_writers(other, own) : check_writers(own, other);
    } else if ((own.access.access == Kind::read) != (other.access.access == Kind::read)) {
      own.access.access == Kind::read ? check_reader(own, other) : check_reader(other, own);
    }
  }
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
  const bool is_announced = std::ranges::any_of(log_.entries(), [&](const Entry& each) {
    return each.rank == writer.rank && write.time < each.access.time &&
           each.access.time < read.time && each.access.access != Kind::read;
  });
  if (write.time < read.time && (write.access == Kind::replace || is_announced)) return;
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
