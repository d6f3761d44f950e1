// The folder that `--out` names. It may hold the user's own files, and those are never touched.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "harness/results/results.h"
#include "harness/support/files.h"

namespace rankcheck {

class OutputFolder {
 public:
  /// Creates it, holds it against other runs, and removes the case folders of an earlier one.
  /// Throws UsageError if it cannot be written, or has another program's results.json or junit.xml.
  explicit OutputFolder(fs::path path);

  [[nodiscard]] const fs::path& path() const { return path_; }

  /// Copies a case's logs and traces, and of a long one only the two ends. Returns the copy's name:
  /// `id`, unless that is taken.
  std::string keep(const std::string& id, const fs::path& case_folder);

  /// Replaces results.json and junit.xml, each in one step.
  void write(const Results& results) const;

 private:
  /// Removes what the manifest lists from this offset on.
  void remove_recorded(off_t from);
  void record(std::string_view stamp, const fs::path& relative);
  void copy(const fs::directory_entry& entry, const fs::path& relative);

  fs::path path_;
  /// Lists each file and folder that `keep` made, so that the next run removes these and no others.
  Descriptor manifest_;
  std::uintmax_t kept_bytes_ = 0;
};

}  // namespace rankcheck
