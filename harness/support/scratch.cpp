#include "harness/support/scratch.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <system_error>

#include "harness/support/daemon.h"
#include "harness/support/errors.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// Other cases free their folders at any time, so a disk that was full may have some room again.
constexpr std::uintmax_t kLeastRoomBytes = 16 << 20;
constexpr int kSweepPeriodMs = 5000;

/// LLVM's and Intel's OpenMP register each process that loads or forks them in shared memory, and
/// only an orderly exit undoes that. No rank has one, so a run would leave a file for each.
void remove_openmp_registrations(std::time_t since) {
  constexpr std::string_view kPrefix = "__KMP_REGISTERED_LIB_";
  std::error_code error;
  for (fs::directory_iterator entry("/dev/shm", error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kPrefix)) continue;
    const std::string rest = name.substr(kPrefix.size());  // The process, and its user.
    const pid_t pid = parse_number<pid_t>(rest.substr(0, rest.find('_'))).value_or(0);
    struct stat file = {};
    if (pid > 0 && ::kill(pid, 0) != 0 && errno == ESRCH &&
        ::lstat(entry->path().c_str(), &file) == 0 && file.st_uid == ::geteuid() &&
        file.st_mtime >= since) {
      ::unlink(entry->path().c_str());
    }
  }
}

/// The cleaner makes the folder itself, so that there is no moment at which nobody would remove
/// it. It sends the path, or else why there is none.
void serve_as_cleaner(const Descriptor& socket, std::string path) {
  const std::time_t start = std::time(nullptr) - 1;  // A file's clock is coarser.
  const bool is_made = ::mkdtemp(path.data()) != nullptr;
  const std::string message = is_made ? path : std::generic_category().message(errno);
  ::send(socket.get(), message.data(), message.size(), MSG_NOSIGNAL);
  if (!is_made) return;
  pollfd closing = {.fd = socket.get(), .events = POLLIN, .revents = 0};
  for (bool is_closed = false; !is_closed;) {
    is_closed = ::poll(&closing, 1, kSweepPeriodMs) > 0;
    remove_openmp_registrations(start);
  }
  remove_tree(path);
}

fs::path system_folder() {
  std::error_code error;
  const fs::path folder = fs::temp_directory_path(error);
  if (error) throw HarnessError("cannot use the temporary folder, TMPDIR: " + error.message());
  return fs::canonical(folder);
}

struct Scratch {
  explicit Scratch(const fs::path& parent)
      : cleaner("scratch-cleaner", {}, [&](const Descriptor& socket) {
          serve_as_cleaner(socket, parent / "rankcheck-XXXXXX");
        }) {
    std::string message(PATH_MAX, '\0');
    ssize_t count = 0;
    do {
      count = ::recv(cleaner.socket().get(), message.data(), message.size(), 0);
    } while (count < 0 && errno == EINTR);
    message.resize(std::max<ssize_t>(0, count));
    root = message;
    if (!root.is_absolute()) {
      throw HarnessError(fmt::format("cannot create a folder in {}: {}", parent.string(), message));
    }
  }

  Daemon cleaner;
  fs::path root;
};

const Scratch& scratch() {
  static const Scratch one(system_folder());
  return one;
}

}  // namespace

const fs::path& scratch_root() { return scratch().root; }

int scratch_lease() { return scratch().cleaner.socket().get(); }

void remove_tree(const fs::path& folder) {
  std::error_code error;
  fs::remove_all(folder, error);
  if (!error || !fs::is_directory(fs::symlink_status(folder, error))) return;
  fs::permissions(folder, fs::perms::owner_all, fs::perm_options::add, error);
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    remove_tree(entry->path());
  }
  fs::remove(folder, error);
}

std::optional<std::string> find_full_disk(const fs::path& folder) {
  std::error_code unknown;
  const fs::space_info space = fs::space(folder, unknown);
  if (unknown || space.capacity == 0 || space.available >= kLeastRoomBytes) return std::nullopt;
  return fmt::format("the disk under {} is full, or within {} MiB of it; make room, or set TMPDIR",
                     folder.string(), kLeastRoomBytes >> 20);
}

}  // namespace rankcheck
