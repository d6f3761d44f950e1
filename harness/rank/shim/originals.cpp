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

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace rankcheck::originals {
namespace {

using Path = std::array<char, PATH_MAX>;

/// What is in these is made again when it is lost.
constexpr auto kCaches =
    std::to_array<std::string_view>({"/__pycache__/", "/.cache/", "/torchinductor_", "/.triton/",
                                     "/.nv/", "/__KMP_REGISTERED_LIB"});
constexpr auto kCacheVariables = std::to_array({"XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME"});

struct Settings {
  long long since_ns = 0;
  Path copies = {};
  Path notes = {};
  Path work = {};
  std::array<Path, kCacheVariables.size()> caches = {};
};

Settings settings;

/// Returns false if the text does not fit.
template <class... Arguments>
bool print(Path& path, const char* format, Arguments... arguments) {
  if (std::snprintf(path.data(), path.size(), format, arguments...) < std::ssize(path)) return true;
  errno = ENAMETOOLONG;
  return false;
}

/// At the start, since a program may clear or overwrite its environment.
[[gnu::constructor]] void read_settings() {
  const auto read = [](Path& path, const char* variable) {
    if (const char* value = std::getenv(variable)) print(path, "%s", value);
  };
  read(settings.copies, kCopiesVariable);
  read(settings.notes, kNotesVariable);
  read(settings.work, kWorkVariable);
  for (std::size_t i = 0; i < kCacheVariables.size(); ++i)
    read(settings.caches[i], kCacheVariables[i]);
  if (const char* since = std::getenv(kSinceVariable))
    settings.since_ns = std::strtoll(since, nullptr, 10);
}

class OpenFile {
 public:
  OpenFile(int folder, const char* path, int flags, mode_t mode = 0600)
      : fd_(static_cast<int>(::syscall(SYS_openat, folder, path, flags | O_CLOEXEC, mode))) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    const int saved = errno;
    if (fd_ >= 0) ::close(fd_);
    errno = saved;
  }

  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_;
};

/// What follows `folder` in `path`, with its first slash. Null if it is not in there.
const char* below(std::string_view folder, const char* path) {
  const bool is_below =
      !folder.empty() && std::string_view(path).starts_with(folder) && path[folder.size()] == '/';
  return is_below ? path + folder.size() : nullptr;
}

/// A project may itself live under a folder named .cache, as a CI job's does.
bool is_cache(const char* path) {
  const char* const in_work = below(settings.work.data(), path);
  const std::string_view name = in_work != nullptr ? in_work : path;
  if (below("/proc", path) != nullptr || below("/sys", path) != nullptr) return true;
  return std::ranges::any_of(
             kCaches, [&](auto each) { return name.find(each) != std::string_view::npos; }) ||
         std::ranges::any_of(settings.caches, [&](const Path& cache) {
           return below(cache.data(), path) != nullptr &&
                  below(cache.data(), settings.work.data()) == nullptr;
         });
}

/// Where the file system does not know when a file was made, an append would make it look new.
bool needs_copy(const struct statx& status, Change change) {
  const auto is_early = [](const statx_timestamp& time) {
    return (time.tv_sec * 1'000'000'000) + time.tv_nsec < settings.since_ns;
  };
  if (!S_ISREG(status.stx_mode)) return false;
  if ((status.stx_mask & STATX_BTIME) != 0)
    return change != Change::append && is_early(status.stx_btime);
  return is_early(status.stx_mtime) || is_early(status.stx_ctime);
}

void make_parents(Path& path) {
  for (char* slash = path.data(); (slash = std::strchr(slash + 1, '/')) != nullptr;) {
    *slash = '\0';
    ::mkdirat(AT_FDCWD, path.data(), 0777);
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

/// One process makes the copy, and any other that is about to change the file waits for it.
bool copy_once(const char* original, const struct statx& status) {
  std::array<char, 64> id = {};
  static_cast<void>(std::snprintf(id.data(), id.size(), "%u-%u-%llu", status.stx_dev_major,
                                  status.stx_dev_minor, status.stx_ino));
  Path path;
  if (!print(path, "%s/%s", settings.notes.data(), id.data())) return false;
  const OpenFile note(AT_FDCWD, path.data(), O_RDWR | O_CREAT);
  if (note.get() < 0) return false;
  while (::flock(note.get(), LOCK_EX) != 0 && errno == EINTR) continue;
  if (::lseek(note.get(), 0, SEEK_END) > 0) return true;

  const char* const in_work = below(settings.work.data(), original);
  Path partial;
  if (!print(partial, "%s/%s%s", settings.copies.data(), kPartialPrefix, id.data()) ||
      !print(path, in_work != nullptr ? "%s%s" : "%s/elsewhere%s", settings.copies.data(),
             in_work != nullptr ? in_work : original)) {
    return false;
  }
  make_parents(path);
  // Another file has had this name, until the script moved this one's folder here.
  if (const Path taken = path; ::access(taken.data(), F_OK) == 0) {
    if (!print(path, "%s.%s", taken.data(), id.data())) return false;
  }
  return copy_content(original, partial.data(), status) &&
         ::syscall(SYS_renameat2, AT_FDCWD, partial.data(), AT_FDCWD, path.data(), 0) == 0 &&
         write_note(note, original, path.data());
}

bool refuse(const char* original, const char* why) {
  Path path;
  print(path, "%s/%s", settings.notes.data(), kFailureNote);
  write_note(OpenFile(AT_FDCWD, path.data(), O_WRONLY | O_CREAT | O_APPEND), original, why);
  errno = EPERM;
  return false;
}

}  // namespace

bool keep(int folder, const char* path, Change change) {
  if (settings.since_ns == 0 || path == nullptr) return true;
  const int saved = errno;
  const OpenFile file(folder, path, O_PATH | (change == Change::unlink ? O_NOFOLLOW : 0));
  struct statx status = {};
  Path original = {};
  std::array<char, 32> link = {};
  static_cast<void>(std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", file.get()));
  if (file.get() >= 0 &&
      ::statx(file.get(), "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &status) == 0 &&
      S_ISREG(status.stx_mode) &&
      ::readlink(link.data(), original.data(), original.size() - 1) > 0) {
    const std::string_view copies = settings.copies.data();
    if (below(copies.substr(0, copies.rfind('/')), original.data()) != nullptr) {
      return refuse(original.data(), "it is itself such a copy");
    }
    if (needs_copy(status, change) && !is_cache(original.data()) &&
        !copy_once(original.data(), status)) {
      return refuse(original.data(), std::strerror(errno));
    }
  }
  errno = saved;
  return true;
}

}  // namespace rankcheck::originals

[[gnu::visibility("default")]] bool rankcheck_keep_original(const char* path) {
  return rankcheck::originals::keep(AT_FDCWD, path, rankcheck::originals::Change::overwrite);
}
