#include "harness/support/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <limits>
#include <system_error>

#include "harness/support/errors.h"
#include "harness/support/large_files.h"
#include "harness/support/scratch.h"

namespace rankcheck {

void throw_errno(const std::string& what) {
  throw HarnessError(fmt::format("{}: {}", what, std::generic_category().message(errno)));
}

Descriptor::~Descriptor() {
  if (is_open()) ::close(fd_);
}

Descriptor open_file(const fs::path& path, int flags) {
  Descriptor file(::open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!file.is_open()) throw_errno("cannot open " + path.string());
  return file;
}

void write_all(const Descriptor& file, std::string_view bytes, const fs::path& name) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) throw_errno("cannot write " + name.string());
    if (written > 0) bytes.remove_prefix(written);
  }
}

std::string read_file(const fs::path& path) {
  return read_at_most(path, std::numeric_limits<std::uintmax_t>::max());
}

void replace_file(const fs::path& path, std::string_view bytes) {
  const fs::path staging = fmt::format("{}.{}.partial", path.string(), ::getpid());
  try {
    write_all(open_file(staging, O_WRONLY | O_CREAT | O_TRUNC), bytes, path);
    if (::rename(staging.c_str(), path.c_str()) != 0) throw_errno("cannot write " + path.string());
  } catch (const HarnessError&) {
    ::unlink(staging.c_str());
    throw;
  }
}

TemporaryFolder::TemporaryFolder() {
  // A short name leaves room for a trainer's sockets, whose paths have at most 107 bytes.
  static std::atomic<int> count = 0;
  do {
    path_ = scratch_root() / std::to_string(count++);
    if (::mkdir(path_.c_str(), S_IRWXU) == 0) return;
  } while (errno == EEXIST);  // A fork of this process has made it.
  throw_errno("cannot create " + path_.string());
}

TemporaryFolder::~TemporaryFolder() { remove_tree(path_); }

}  // namespace rankcheck
