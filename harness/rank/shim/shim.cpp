// Stands in front of libc's calls that change files, so that the probe sees every writer: C++
// streams, Python, and libraries that bypass Python's audit hooks, as torch.save does. Under
// `watch`, each call first has a copy made of the file that it would lose. Under `compare`,
// it is noted in the journal too.

// Either would make the headers define or rename the very functions that this file defines.
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include "harness/rank/shim/shim.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "harness/rank/shim/in_libc.h"
#include "harness/rank/shim/journal.h"

namespace {

using rankcheck::originals::FileChange;

std::atomic<RankcheckWriteObserver> write_observer = nullptr;
std::atomic<RankcheckFileObserver> file_observer = nullptr;

void notify(const char* operation, int folder, const char* path, int descriptor = -1) {
  const int saved = errno;
  const bool is_new_file =
      std::strcmp(operation, "open") == 0 || std::strcmp(operation, "rename") == 0;
  const RankcheckWriteObserver on_write = write_observer;
  if (on_write != nullptr && is_new_file) on_write(folder, path);
  if (const RankcheckFileObserver on_change = file_observer)
    on_change(operation, folder, path, descriptor);
  errno = saved;
}

/// The mode argument is there only if the call may create a file.
mode_t mode_of(int flags, va_list rest) {
  return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

/// The flags of `open` that a stream's mode stands for, as far as they tell what may change.
int flags_of(const char* mode) {
  const int exclusive = std::strchr(mode, 'x') != nullptr ? O_EXCL : 0;
  if (mode[0] == 'a') return O_WRONLY | O_CREAT | O_APPEND;
  if (mode[0] == 'w') return O_WRONLY | O_CREAT | O_TRUNC | exclusive;
  return std::strchr(mode, '+') != nullptr ? O_RDWR : O_RDONLY;
}

bool may_truncate(const char* path) { return FileChange().opens(AT_FDCWD, path, O_WRONLY); }

// Each of these three lets go of the journal as it returns, before an observer is told.

int opening(int folder, const char* path, int flags, const auto& call) {
  FileChange change;
  return change.opens(folder, path, flags) ? change.ended(call()) : -1;
}

int renaming(int from_folder, const char* from, int folder, const char* path, unsigned flags,
             const auto& call) {
  FileChange change;
  return change.renames(from_folder, from, folder, path, flags) ? change.ended(call()) : -1;
}

int removing(int folder, const char* path, const auto& call) {
  FileChange change;
  return change.removes(folder, path) ? change.ended(call()) : -1;
}

FILE* opening_stream(const char* path, const char* mode, const auto& call) {
  FILE* file = nullptr;
  opening(AT_FDCWD, path, flags_of(mode), [&] {
    file = call();
    return file != nullptr ? 0 : -1;
  });
  return file;
}

int open_and_notify(int folder, const char* path, int flags, mode_t mode) {
  static std::atomic<int (*)(int, const char*, int, ...)> next;
  auto* const call = in_libc(next, "openat64");
  const int fd = opening(folder, path, flags, [&] { return call(folder, path, flags, mode); });
  if (fd >= 0 && (flags & O_ACCMODE) != O_RDONLY) notify("open", folder, path, fd);
  return fd;
}

int changed_path(int result, const char* operation, int folder, const char* path) {
  if (result == 0) notify(operation, folder, path);
  return result;
}

template <class Result>
Result changed_file(Result result, const char* operation, int descriptor) {
  if (result >= 0 && file_observer != nullptr) notify(operation, AT_FDCWD, nullptr, descriptor);
  return result;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
#pragma GCC visibility push(default)
extern "C" {

void rankcheck_observe_writes(RankcheckWriteObserver observer) { write_observer = observer; }
void rankcheck_observe_files(RankcheckFileObserver observer) { file_observer = observer; }

int openat(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = mode_of(flags, rest);
  va_end(rest);
  return open_and_notify(folder, path, flags, mode);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = mode_of(flags, rest);
  va_end(rest);
  return open_and_notify(AT_FDCWD, path, flags, mode);
}

int creat(const char* path, mode_t mode) {
  return open_and_notify(AT_FDCWD, path, O_CREAT | O_WRONLY | O_TRUNC, mode);
}

FILE* fopen(const char* path, const char* mode) {
  static std::atomic<FILE* (*)(const char*, const char*)> next;
  FILE* file = opening_stream(path, mode, [&] { return in_libc(next, "fopen64")(path, mode); });
  if (file != nullptr && std::strpbrk(mode, "wa+") != nullptr)
    notify("open", AT_FDCWD, path, ::fileno(file));
  return file;
}

FILE* freopen(const char* path, const char* mode, FILE* file) {
  static std::atomic<FILE* (*)(const char*, const char*, FILE*)> next;
  return opening_stream(path, mode, [&] { return in_libc(next, "freopen64")(path, mode, file); });
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): a fortified `open`.
int __openat_2(int folder, const char* path, int flags) {
  return open_and_notify(folder, path, flags, 0);
}
int __open_2(const char* path, int flags) { return open_and_notify(AT_FDCWD, path, flags, 0); }
[[gnu::alias("__openat_2")]] int __openat64_2(int folder, const char* path, int flags);
[[gnu::alias("__open_2")]] int __open64_2(const char* path, int flags);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

int truncate(const char* path, off_t length) noexcept {
  static std::atomic<int (*)(const char*, off_t)> next;
  return may_truncate(path) ? in_libc(next, "truncate64")(path, length) : -1;
}

/// The file may have been opened only to append.
int ftruncate(int descriptor, off_t length) noexcept {
  static std::atomic<int (*)(int, off_t)> next;
  std::array<char, 32> path = {};
  static_cast<void>(std::snprintf(path.data(), path.size(), "/proc/self/fd/%d", descriptor));
  if (!may_truncate(path.data())) return -1;
  return in_libc(next, "ftruncate64")(descriptor, length);
}

[[gnu::alias("truncate")]] int truncate64(const char* path, off64_t length) noexcept;
[[gnu::alias("ftruncate")]] int ftruncate64(int descriptor, off64_t length) noexcept;
[[gnu::alias("freopen")]] FILE* freopen64(const char* path, const char* mode, FILE* file);
[[gnu::alias("openat")]] int openat64(int folder, const char* path, int flags, ...);
[[gnu::alias("open")]] int open64(const char* path, int flags, ...);
[[gnu::alias("creat")]] int creat64(const char* path, mode_t mode);
[[gnu::alias("fopen")]] FILE* fopen64(const char* path, const char* mode);

int renameat2(int from_folder, const char* from, int folder, const char* path,
              unsigned flags) noexcept {
  static std::atomic<int (*)(int, const char*, int, const char*, unsigned)> next;
  const auto call = [&] {
    return in_libc(next, "renameat2")(from_folder, from, folder, path, flags);
  };
  return changed_path(renaming(from_folder, from, folder, path, flags, call), "rename", folder,
                      path);
}

int renameat(int from_folder, const char* from, int folder, const char* path) noexcept {
  static std::atomic<int (*)(int, const char*, int, const char*)> next;
  const auto call = [&] { return in_libc(next, "renameat")(from_folder, from, folder, path); };
  return changed_path(renaming(from_folder, from, folder, path, 0, call), "rename", folder, path);
}

int rename(const char* from, const char* path) noexcept {
  return renameat(AT_FDCWD, from, AT_FDCWD, path);
}

int mkdir(const char* path, mode_t mode) noexcept {
  const int result = ::mkdirat(AT_FDCWD, path, mode);
  // Which of several ranks makes a folder is luck, so finding it there counts as well.
  if (result == 0 || errno == EEXIST) notify("mkdir", AT_FDCWD, path);
  return result;
}

int unlinkat(int folder, const char* path, int flags) noexcept {
  static std::atomic<int (*)(int, const char*, int)> next;
  return removing(folder, path, [&] { return in_libc(next, "unlinkat")(folder, path, flags); });
}

int remove(const char* path) noexcept {
  static std::atomic<int (*)(const char*)> next;
  return removing(AT_FDCWD, path, [&] { return in_libc(next, "remove")(path); });
}

int unlink(const char* path) noexcept {
  return changed_path(::unlinkat(AT_FDCWD, path, 0), "unlink", AT_FDCWD, path);
}

// A stream of libc's own does not come through these, so it is seen at its `fopen` and `fsync`.

ssize_t write(int descriptor, const void* bytes, size_t count) {
  static std::atomic<ssize_t (*)(int, const void*, size_t)> next;
  return changed_file(in_libc(next, "write")(descriptor, bytes, count), "write", descriptor);
}

ssize_t writev(int descriptor, const iovec* pieces, int count) {
  static std::atomic<ssize_t (*)(int, const iovec*, int)> next;
  return changed_file(in_libc(next, "writev")(descriptor, pieces, count), "write", descriptor);
}

int fsync(int descriptor) {
  static std::atomic<int (*)(int)> next;
  return changed_file(in_libc(next, "fsync")(descriptor), "fsync", descriptor);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
