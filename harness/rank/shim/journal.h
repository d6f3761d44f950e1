// Under `compare`, the script's processes note each change to a file just before they make it.
// harness/commands/watch/roll_back.h then undoes the changes, the last one first.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstdint>

#include "harness/rank/shim/places.h"

namespace rankcheck::originals {

/// In the journal's folder. An entry has these fields, each ended by a NUL: its action, its path,
/// another path, and the file's identity, mode, size and time in seconds and nanoseconds.
inline constexpr const char* kEntriesFile = "entries";

/// In the scratch folder. It has the user's project under its whole path, and changes in it are
/// noted as they would be there.
inline constexpr const char* kCheckoutFolder = "checkout";

enum class Action : char {
  making = 'm',  ///< Whatever is at the path is the script's. `made` follows, unless it is killed.
  made = 'M',
  overwritten = 'O',
  appended = 'A',
  touched = 'T',   ///< Its mode or its time has changed.
  removed = 'R',   ///< The other path is a link's target.
  renamed = 'N',   ///< To the other path.
  exchanged = 'X'  ///< With the other path.
};

/// One call that may change a file. From its first entry on it holds the journal's lock, so that
/// the entries are in the order of the changes. Each method returns false, with `errno` set, if the
/// call must not go ahead. A relative path starts at the descriptor before it.
class FileChange {
 public:
  FileChange() = default;
  FileChange(const FileChange&) = delete;
  FileChange& operator=(const FileChange&) = delete;
  ~FileChange();

  bool opens(int folder, const char* path, int flags);
  bool makes(int folder, const char* path);
  bool links(int folder, const char* path);  ///< A new name for a file that may be the user's.
  bool touches(int folder, const char* path, Links links);
  bool removes(int folder, const char* path);
  bool renames(int from_folder, const char* from, int folder, const char* path, unsigned flags);
  bool replaces_unseen(const char* path);

  /// For a call that has chosen the name itself.
  void has_made(const char* path);

  /// Takes back the entries of a call that has failed. Returns `result`.
  int ended(int result);

 private:
  bool is_noted(const Place& place);
  bool lock();
  bool note(Action action, const Place& place, const char* other = "") const;
  bool note_once(Action action, const Place& place);
  bool note_removal(const Place& place);
  bool note_making(const Place& place, int folder, const char* path);

  int entries_ = -1;
  off_t lasting_size_ = 0;  ///< Of the entries that stand even if the call fails.
  sigset_t signals_ = {};
  // What the call is to make.
  int new_folder_ = AT_FDCWD;
  const char* new_path_ = nullptr;
  Links new_links_ = Links::keep;
  bool is_new_file_ = true;
};

}  // namespace rankcheck::originals
