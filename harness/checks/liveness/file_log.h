// Which ranks use one file at the same time.
//
// Two accesses are at the same time if no collective lies between them, whatever the clock says: on
// another day they come in the other order.
#pragma once

#include <deque>
#include <vector>

#include "harness/trace/events.h"

namespace rankcheck {

class FileLog {
 public:
  struct Entry {
    int rank = 0;
    FileAccess access;
  };

  /// It remembers this many accesses.
  explicit FileLog(std::size_t capacity) : capacity_(capacity) {}

  /// Returns the other ranks' accesses to the file at the same time, unless a lock parts them.
  std::vector<Entry> add(const Entry& entry) {
    std::vector<Entry> rivals;
    const FileAccess& own = entry.access;
    for (const Entry& earlier : entries_) {
      const FileAccess& other = earlier.access;
      if (earlier.rank == entry.rank || other.round != own.round || other.path != own.path)
        continue;
      if (!other.locked || !own.locked) rivals.push_back(earlier);
    }
    if (entries_.size() == capacity_) entries_.pop_front();
    entries_.push_back(entry);
    return rivals;
  }

  [[nodiscard]] const std::deque<Entry>& entries() const { return entries_; }

 private:
  std::size_t capacity_;
  std::deque<Entry> entries_;
};

}  // namespace rankcheck
