// Stands in front of libc's calls that lose nothing but that `compare` must undo all the same:
// those that make a name, remove an empty folder, or set a mode or a time.
#undef _FILE_OFFSET_BITS  // It would make the headers rename the functions that this file defines.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "harness/rank/shim/in_libc.h"
#include "harness/rank/shim/journal.h"

using rankcheck::originals::FileChange;
using rankcheck::originals::Links;

namespace {

Links links_of(int flags) {
  return (flags & AT_SYMLINK_NOFOLLOW) != 0 ? Links::keep : Links::follow;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
#pragma GCC visibility push(default)
extern "C" {

int mkdirat(int folder, const char* path, mode_t mode) noexcept {
  static std::atomic<int (*)(int, const char*, mode_t)> next;
  FileChange change;
  if (!change.makes(folder, path)) return -1;
  return change.ended(in_libc(next, "mkdirat")(folder, path, mode));
}

int rmdir(const char* path) noexcept { return ::unlinkat(AT_FDCWD, path, AT_REMOVEDIR); }

int mkfifoat(int folder, const char* path, mode_t mode) noexcept {
  static std::atomic<int (*)(int, const char*, mode_t)> next;
  FileChange change;
  if (!change.makes(folder, path)) return -1;
  return change.ended(in_libc(next, "mkfifoat")(folder, path, mode));
}

int mkfifo(const char* path, mode_t mode) noexcept { return mkfifoat(AT_FDCWD, path, mode); }

int symlinkat(const char* target, int folder, const char* path) noexcept {
  static std::atomic<int (*)(const char*, int, const char*)> next;
  FileChange change;
  if (!change.makes(folder, path)) return -1;
  return change.ended(in_libc(next, "symlinkat")(target, folder, path));
}

int symlink(const char* target, const char* path) noexcept {
  return symlinkat(target, AT_FDCWD, path);
}

int linkat(int from_folder, const char* from, int folder, const char* path, int flags) noexcept {
  static std::atomic<int (*)(int, const char*, int, const char*, int)> next;
  FileChange change;
  if (!change.links(folder, path)) return -1;
  return change.ended(in_libc(next, "linkat")(from_folder, from, folder, path, flags));
}

int link(const char* from, const char* path) noexcept {
  return linkat(AT_FDCWD, from, AT_FDCWD, path, 0);
}

int fchmodat(int folder, const char* path, mode_t mode, int flags) noexcept {
  static std::atomic<int (*)(int, const char*, mode_t, int)> next;
  if (!FileChange().touches(folder, path, links_of(flags))) return -1;
  return in_libc(next, "fchmodat")(folder, path, mode, flags);
}

int chmod(const char* path, mode_t mode) noexcept { return fchmodat(AT_FDCWD, path, mode, 0); }

int utimensat(int folder, const char* path, const timespec times[2], int flags) noexcept {
  static std::atomic<int (*)(int, const char*, const timespec*, int)> next;
  if (!FileChange().touches(folder, path, links_of(flags))) return -1;
  return in_libc(next, "utimensat")(folder, path, times, flags);
}

// These choose a name, and make it by calls within libc.

char* mkdtemp(char* pattern) noexcept {
  static std::atomic<char* (*)(char*)> next;
  char* const path = in_libc(next, "mkdtemp")(pattern);
  FileChange().has_made(path);
  return path;
}

int mkostemps(char* pattern, int suffix_length, int flags) {
  static std::atomic<int (*)(char*, int, int)> next;
  const int descriptor = in_libc(next, "mkostemps64")(pattern, suffix_length, flags);
  if (descriptor >= 0) FileChange().has_made(pattern);
  return descriptor;
}

int mkstemps(char* pattern, int suffix_length) { return mkostemps(pattern, suffix_length, 0); }
int mkostemp(char* pattern, int flags) { return mkostemps(pattern, 0, flags); }
int mkstemp(char* pattern) { return mkostemps(pattern, 0, 0); }

[[gnu::alias("mkostemps")]] int mkostemps64(char* pattern, int suffix_length, int flags);
[[gnu::alias("mkstemps")]] int mkstemps64(char* pattern, int suffix_length);
[[gnu::alias("mkostemp")]] int mkostemp64(char* pattern, int flags);
[[gnu::alias("mkstemp")]] int mkstemp64(char* pattern);

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
