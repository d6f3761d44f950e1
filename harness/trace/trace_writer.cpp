#include "harness/trace/trace_writer.h"

#include <fcntl.h>
#include <fmt/format.h>

namespace rankcheck {

TraceWriter::TraceWriter(RankFiles files)
    : files_(std::move(files)),
      tensors_(open_file(files_.tensors, O_WRONLY | O_CREAT | O_EXCL | O_APPEND)),
      events_(open_file(files_.events, O_WRONLY | O_CREAT | O_EXCL | O_APPEND)) {}

void TraceWriter::write(std::string_view event, const Json& fields) {
  // Joined as text, since merging the two would copy every field.
  const std::string line =
      fmt::format(R"({{"event":{}{}{})"
                  "\n",
                  to_text(event), fields.empty() ? "" : ",", to_text(fields).substr(1));
  const std::scoped_lock lock(mutex_);
  if (!unwritten_.empty()) write_all(tensors_, unwritten_, files_.tensors);
  unwritten_.clear();
  write_all(events_, line, files_.events);
}

Json TraceWriter::store(std::string_view bytes) {
  const std::size_t hash = std::hash<std::string_view>()(bytes);
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = offset_by_hash_.try_emplace(hash, stored_bytes_);
  if (is_new) {
    unwritten_ += bytes;
    stored_bytes_ += bytes.size();
  }
  return {entry->second, entry->second + bytes.size()};
}

}  // namespace rankcheck
