// The folder that `--out` names. It may hold the user's own files, and those are never touched.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/results/results.h"
#include "harness/support/files.h"

namespace rankcheck {

class OutputFolder {
 public:
  /// Creates it, holds it against other runs, and removes the case folders and the report of an
  /// earlier one. Throws UsageError if it cannot be written, or has another program's results.json
  /// or junit.xml.
  explicit OutputFolder(fs::path path);

  [[nodiscard]] const fs::path& path() const { return path_; }

  /// For the user: where a report that they had edited has gone.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

  /// Copies a case's logs and traces without credentials, and of a long one only the two ends.
  /// Returns the copy's name: `id`, unless that is taken.
  std::string keep(const std::string& id, const fs::path& case_folder);

  /// Replaces results.json and junit.xml, each in one step.
  void write(const Results& results) const;

  /// For a run that is refused after its first `write`: puts back the results.json that it found.
  void restore_earlier_results() const;

  /// Leaves what `working_folder_of` reads.
  void note_working_folder() const;

 private:
  /// Removes what the manifest lists from this offset on.
  void remove_recorded(off_t from);
  void record(std::string_view stamp, const fs::path& relative);
  void copy(const fs::directory_entry& entry, const fs::path& relative);

  fs::path path_;
  /// Lists each file and folder that `keep` made, so that the next run removes these and no others.
  Descriptor manifest_;
  std::uintmax_t kept_bytes_ = 0;
  std::string earlier_results_;
  std::vector<std::string> notes_;
};

/// The folder at which the paths in a results.json's rerun commands start, if the run noted it.
std::optional<fs::path> working_folder_of(const fs::path& results_file);

/// For a command that was refused: leaves no verdict standing in `out`, unless a run is using it.
/// junit.xml gets `reason` as its only test, and the report is retired. results.json gains a
/// shortfall and keeps its cases, so it still serves as a baseline. Returns notes for the user.
std::vector<std::string> withdraw_verdict(const fs::path& out, const std::string& reason);

/// Whether it is that shortfall, which says nothing against the run that the results are of.
bool is_withdrawal(const std::string& shortfall);

}  // namespace rankcheck
