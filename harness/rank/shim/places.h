// What the shim knows of paths: the command's folders, and which file a call's path names.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <string_view>

namespace rankcheck::originals {

using Path = std::array<char, PATH_MAX>;

/// From the variables of originals.h.
struct Settings {
  long long since_ns = 0;
  Path copies = {};
  Path notes = {};
  Path work = {};
  Path journal = {};
  Path out = {};
  Path scratch = {};

  [[nodiscard]] bool has_journal() const { return journal[0] != '\0'; }
};

const Settings& settings();

/// Returns false if the text does not fit.
template <class... Arguments>
bool print(Path& path, const char* format, Arguments... arguments) {
  if (std::snprintf(path.data(), path.size(), format, arguments...) < std::ssize(path)) return true;
  errno = ENAMETOOLONG;
  return false;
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

enum class Links : std::uint8_t { follow, keep };

/// A file, or the name at which one could be made.
struct Place {
  Place(int folder, const char* name, Links links);

  /// The folder that holds it.
  [[nodiscard]] Place parent() const;
  [[nodiscard]] bool exists() const { return status.stx_mode != 0; }

  Path path = {};  ///< Absolute. It is empty if there is none, as for a pipe or a removed file.
  struct statx status = {};
};

/// What follows `folder` in `path`, with its first slash. Null if it is not in there.
const char* below(std::string_view folder, const char* path);

bool is_cache(const char* path);

}  // namespace rankcheck::originals
