// Under `watch`, keeps a copy of each file that was there before the command started, just before
// a process overwrites, renames or removes it. harness/commands/watch/originals.h is the command's
// side.
#pragma once

#include <cstdint>

namespace rankcheck::originals {

// The command sets these. Without them, nothing is kept.
inline constexpr const char* kSinceVariable = "_RANKCHECK_ORIGINALS_SINCE";  ///< In ns since 1970.
inline constexpr const char* kCopiesVariable = "_RANKCHECK_ORIGINALS_COPIES";
inline constexpr const char* kNotesVariable = "_RANKCHECK_ORIGINALS_NOTES";
inline constexpr const char* kWorkVariable = "_RANKCHECK_ORIGINALS_WORK";  ///< The working folder.

/// The folder of notes has a file for each original, with its path and its copy's, each ended by a
/// NUL. This one has the path of a file that could not be copied, and the reason.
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

}  // namespace rankcheck::originals

/// For the probe, where a library writes a file without going through libc.
extern "C" bool rankcheck_keep_original(const char* path);
