#include "harness/support/daemon.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "harness/support/interrupt.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// Another channel's end, or the lock on the results, must close when the command closes it.
void close_private_descriptors(const std::vector<int>& kept) {
  std::vector<int> open;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd")) {
    open.push_back(parse_number<int>(entry.path().filename().string()).value());
  }
  for (const int fd : open) {
    if (::fcntl(fd, F_GETFD) == FD_CLOEXEC && std::ranges::count(kept, fd) == 0) ::close(fd);
  }
}

/// No exception may unwind into the command's code, of which this process has a copy.
[[noreturn]] void become_daemon(const char* name, const std::vector<int>& kept,
                                const std::function<void()>& work) noexcept {
  ::setsid();
  ::prctl(PR_SET_NAME, name);
  catch_interruptions();  // A scheduler sends SIGTERM to every process of its job.
  close_private_descriptors(kept);
  work();
  ::_exit(0);
}

}  // namespace

Daemon::Daemon(const char* name, std::vector<int> kept,
               const std::function<void(const Descriptor&)>& work)
    : owner_(::getpid()) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("cannot create a socket");
  }
  socket_ = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);
  kept.push_back(theirs.get());
  pid_ = ::fork();
  if (pid_ < 0) throw_errno("cannot fork");
  if (pid_ == 0) become_daemon(name, kept, [&] { work(theirs); });
}

void Daemon::dismiss() {
  if (pid_ == 0 || ::getpid() != owner_) return;
  ::shutdown(socket_.get(), SHUT_RDWR);
  while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) continue;
  pid_ = 0;
}

}  // namespace rankcheck
