#include "harness/launch/build_progress.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "harness/support/errors.h"
#include "harness/support/scratch.h"
#include "harness/support/text.h"

namespace rankcheck {

BuildProgress::BuildProgress(Variables& environment) {
  // One for the whole command, since the fork servers of `compare` outlive a run.
  const fs::path path = scratch_root() / "build-progress";
  file_ = Descriptor(::open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file_.is_open()) throw_errno("cannot make " + path.string());
  ::lseek(file_.get(), 0, SEEK_END);
  environment["_RANKCHECK_PROGRESS"] = path;
}

bool BuildProgress::relay() {
  std::array<char, 1 << 16> buffer;
  if (const ssize_t size = ::read(file_.get(), buffer.data(), buffer.size()); size > 0) {
    const char* const start = ::isatty(STDERR_FILENO) == 1 ? "\r\033[K" : "";  // Over a status.
    for (const std::string& line : split(std::string(buffer.data(), size), '\n')) {
      if (!line.empty()) fmt::print(stderr, "{}rankcheck: {}\n", start, line);
    }
  }
  const bool is_locked = ::flock(file_.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  ::flock(file_.get(), LOCK_UN);
  return is_locked;
}

}  // namespace rankcheck
