// Under `watch`, keeps a copy of each file that was there before the command started, just before
// a process overwrites, renames or removes it. harness/commands/watch/originals.h is the command's
// side.
#pragma once

#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <cstdio>

namespace rankcheck::originals {

// The command sets these. Without them, nothing is kept.
inline constexpr const char* kSinceVariable = "_RANKCHECK_ORIGINALS_SINCE";  ///< In ns since 1970.
inline constexpr const char* kCopiesVariable = "_RANKCHECK_ORIGINALS_COPIES";
inline constexpr const char* kNotesVariable = "_RANKCHECK_ORIGINALS_NOTES";
inline constexpr const char* kWorkVariable = "_RANKCHECK_ORIGINALS_WORK";  ///< The working folder.

// `compare` also sets these, to have a journal kept in the first. It leaves the other two alone.
inline constexpr const char* kJournalVariable = "_RANKCHECK_ORIGINALS_JOURNAL";
inline constexpr const char* kOutVariable = "_RANKCHECK_ORIGINALS_OUT";
inline constexpr const char* kScratchVariable = "_RANKCHECK_ORIGINALS_SCRATCH";

/// Tells a file from every other, also from a later one that gets its inode.
using Identity = std::array<char, 96>;

inline Identity identity_of(const struct statx& status) {
  const statx_timestamp birth =
      (status.stx_mask & STATX_BTIME) != 0 ? status.stx_btime : statx_timestamp{};
  Identity id = {};
  static_cast<void>(std::snprintf(id.data(), id.size(), "%u-%u-%llu-%lld-%u", status.stx_dev_major,
                                  status.stx_dev_minor, status.stx_ino, birth.tv_sec,
                                  birth.tv_nsec));
  return id;
}

/// The folder of notes has a file for each original, named by its identity, with its path and its
/// copy's, each ended by a NUL. This one has the path of a file that could not be copied, and the
/// reason.
inline constexpr const char* kFailureNote = "failure";
/// Begins the name of a copy that is being made.
inline constexpr const char* kPartialPrefix = ".partial-";

enum class Change : std::uint8_t {
  append,
  overwrite,  ///< The file's content, wherever a link leads.
  unlink,     ///< The name itself.
};

/// Returns false, with `errno` set, if the change would lose a file of which there is no copy.
/// A relative `path` starts at the descriptor `folder`.
bool keep(int folder, const char* path, Change change);

struct Place;

/// One process makes the copy, and any other that is about to change the file waits for it.
bool copy_once(const Place& original);

/// Tells the command why a change is not allowed. Returns false, with `errno` set.
bool refuse(const char* original, const char* why);

}  // namespace rankcheck::originals

/// For the probe, where a library replaces a file without going through libc.
extern "C" bool rankcheck_keep_original(const char* path);

/// For a forked process that has been given another environment.
extern "C" void rankcheck_read_settings();
