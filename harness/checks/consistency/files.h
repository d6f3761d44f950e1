// No two ranks overwrite one file at once, and none loads a checkpoint that another is saving.
#pragma once

#include "harness/checks/liveness/file_log.h"
#include "harness/findings/findings.h"

namespace rankcheck::watch {

class FileChecks {
 public:
  void add(int rank, FileAccess access);
  [[nodiscard]] const Findings& findings() const { return findings_; }

 private:
  using Entry = FileLog::Entry;
  static constexpr std::size_t kMostRemembered = 1024;

  void check_writers(const Entry& first, const Entry& second);
  void check_reader(const Entry& reader, const Entry& writer);

  FileLog log_{kMostRemembered};
  Findings findings_;
};

}  // namespace rankcheck::watch
