// No two ranks overwrite one file at once, and none loads a checkpoint that another is saving.
//
// Two accesses are at once if no collective lies between them, whatever the clock says: on another
// day they come in the other order.
#pragma once

#include <deque>
#include <utility>

#include "harness/checks/consistency/findings.h"
#include "harness/trace/script_events.h"

namespace rankcheck::watch {

class FileChecks {
 public:
  void add(int rank, FileAccess access);
  [[nodiscard]] const Findings& findings() const { return findings_; }

 private:
  struct Entry {
    int rank = 0;
    FileAccess access;
  };

  void check_writers(const Entry& first, const Entry& second);
  void check_reader(const Entry& reader, const Entry& writer);

  std::deque<Entry> recent_;
  Findings findings_;
};

}  // namespace rankcheck::watch
