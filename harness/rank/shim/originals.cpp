// This runs inside other people's programs, so it allocates nothing, and it reaches the kernel by
// system calls, as the shim stands in front of libc's functions.
#include "harness/rank/shim/originals.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string_view>

#include "harness/rank/shim/places.h"

namespace rankcheck::originals {
namespace {

/// Where the file system does not know when a file was made, an append would make it look new.
bool needs_copy(const struct statx& status, Change change) {
  const auto is_early = [](const statx_timestamp& time) {
    return (time.tv_sec * 1'000'000'000) + time.tv_nsec < settings().since_ns;
  };
  if ((status.stx_mask & STATX_BTIME) != 0)
    return change != Change::append && is_early(status.stx_btime);
  return is_early(status.stx_mtime) || is_early(status.stx_ctime);
}

void make_parents(Path& path) {
  for (char* slash = path.data(); (slash = std::strchr(slash + 1, '/')) != nullptr;) {
    *slash = '\0';
    ::syscall(SYS_mkdirat, AT_FDCWD, path.data(), 0777);
    *slash = '/';
  }
}

bool copy_content(const char* from, const char* to, const struct statx& status) {
  const OpenFile source(AT_FDCWD, from, O_RDONLY);
  if (source.get() < 0) return false;
  const OpenFile copy(AT_FDCWD, to, O_WRONLY | O_CREAT | O_TRUNC,
                      (status.stx_mode & 0777) | S_IRUSR);
  if (copy.get() < 0) return false;
  // Where the file system can share blocks, a copy takes no time and no room.
  for (bool is_whole = ::ioctl(copy.get(), FICLONE, source.get()) == 0; !is_whole;) {
    const ssize_t count = ::sendfile(copy.get(), source.get(), nullptr, 1 << 30);
    if (count < 0 && errno != EINTR) return false;
    is_whole = count == 0;
  }
  const timespec modified{.tv_sec = status.stx_mtime.tv_sec, .tv_nsec = status.stx_mtime.tv_nsec};
  ::futimens(copy.get(), std::array{modified, modified}.data());
  return true;
}

bool write_note(const OpenFile& note, const char* first, const char* second) {
  return ::dprintf(note.get(), "%s%c%s%c", first, 0, second, 0) > 0;
}

}  // namespace

bool copy_once(const Place& original) {
  Path copy;
  const Identity id = identity_of(original.status);
  if (!print(copy, "%s/%s", settings().notes.data(), id.data())) return false;
  const OpenFile note(AT_FDCWD, copy.data(), O_RDWR | O_CREAT);
  if (note.get() < 0) return false;
  while (::flock(note.get(), LOCK_EX) != 0 && errno == EINTR) continue;
  if (::lseek(note.get(), 0, SEEK_END) > 0) return true;

  const char* const name = original.path.data();
  const char* const in_work = below(settings().work.data(), name);
  Path partial;
  if (!print(partial, "%s/%s%s", settings().copies.data(), kPartialPrefix, id.data()) ||
      !print(copy, in_work != nullptr ? "%s%s" : "%s/elsewhere%s", settings().copies.data(),
             in_work != nullptr ? in_work : name)) {
    return false;
  }
  make_parents(copy);
  // Another file has had this name, until the script moved this one's folder here.
  if (const Path taken = copy; ::access(taken.data(), F_OK) == 0) {
    if (!print(copy, "%s.%s", taken.data(), id.data())) return false;
  }
  return copy_content(name, partial.data(), original.status) &&
         ::syscall(SYS_renameat2, AT_FDCWD, partial.data(), AT_FDCWD, copy.data(), 0) == 0 &&
         write_note(note, name, copy.data());
}

bool refuse(const char* original, const char* why) {
  Path path;
  print(path, "%s/%s", settings().notes.data(), kFailureNote);
  write_note(OpenFile(AT_FDCWD, path.data(), O_WRONLY | O_CREAT | O_APPEND), original, why);
  errno = EPERM;
  return false;
}

bool keep(int folder, const char* path, Change change) {
  if (settings().since_ns == 0 || path == nullptr) return true;
  const int saved = errno;
  const Place original(folder, path, change == Change::unlink ? Links::keep : Links::follow);
  if (S_ISREG(original.status.stx_mode)) {
    const char* const name = original.path.data();
    const std::string_view copies = settings().copies.data();
    if (below(copies.substr(0, copies.rfind('/')), name) != nullptr) {
      return refuse(name, "it is itself such a copy");
    }
    // The journal knows which files are the script's own, and makes the copies itself.
    if (!settings().has_journal() && needs_copy(original.status, change) && !is_cache(name) &&
        !copy_once(original)) {
      return refuse(name, std::strerror(errno));
    }
  }
  errno = saved;
  return true;
}

}  // namespace rankcheck::originals
