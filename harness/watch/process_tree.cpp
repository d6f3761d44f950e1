#include "harness/watch/process_tree.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>

#include "harness/launch/spawn.h"

namespace rankcheck::watch {
namespace {

constexpr int kReapPeriodMs = 20;

struct Status {
  char state = 'X';
  pid_t parent = 0;
};

Status status_of(const fs::path& process_folder) {
  std::string line;
  std::getline(std::ifstream(process_folder / "stat"), line, '\0');
  Status status;
  // The fields follow the program's name, which may hold anything.
  if (const std::size_t end = line.rfind(')'); end != std::string::npos) {
    std::istringstream(line.substr(end + 1)) >> status.state >> status.parent;
  }
  return status;
}

/// The children of each one that dies become ours, so this reaches all descendants.
void kill_children() {
  do {
    std::error_code error;
    for (fs::directory_iterator entry("/proc", error), end; entry != end; entry.increment(error)) {
      const auto pid =
          static_cast<pid_t>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
      if (pid > 0 && status_of(entry->path()).parent == ::getpid()) ::kill(pid, SIGKILL);
    }
  } while (::wait(nullptr) > 0 || errno == EINTR);
}

void tell(const Descriptor& socket, int number) {
  ::send(socket.get(), &number, sizeof number, MSG_NOSIGNAL);
}

/// Tells `socket` 0 or why the command cannot start, and later the command's wait status.
[[noreturn]] void keep(const Descriptor& socket, const std::vector<std::string>& argv,
                       const Variables& environment, const Descriptor& log) noexcept {
  ::setsid();  // Ctrl-C is for rankcheck, which then ends this in good order.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t command = spawn(argv, environment, log);
  tell(socket, command < 0 ? errno : 0);
  pollfd closing = {.fd = socket.get(), .events = POLLIN, .revents = 0};
  while (::poll(&closing, 1, kReapPeriodMs) <= 0) {
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      if (pid == command) tell(socket, status);
    }
  }
  kill_children();
  ::_exit(0);
}

}  // namespace

ProcessTree::ProcessTree(const std::vector<std::string>& argv, const Variables& environment,
                         const fs::path& log) {
  const Descriptor output = open_file(log, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND);
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("cannot create a socket");
  }
  socket_ = Descriptor(ends[0]);
  {
    const Descriptor theirs(ends[1]);
    keeper_ = ::fork();
    if (keeper_ < 0) throw_errno("cannot fork");
    if (keeper_ == 0) {
      ::close(ends[0]);
      keep(theirs, argv, environment, output);
    }
  }
  int error = ECHILD;
  while (::recv(socket_.get(), &error, sizeof error, 0) < 0 && errno == EINTR) continue;
  if (error != 0) {
    kill();
    throw UsageError(
        fmt::format("cannot start {}: {}", argv.front(), std::generic_category().message(error)));
  }
}

std::optional<int> ProcessTree::take_status() {
  int status = 0;
  if (::recv(socket_.get(), &status, sizeof status, MSG_DONTWAIT) != sizeof status) return {};
  return status;
}

void ProcessTree::kill() {
  if (keeper_ <= 0) return;
  ::shutdown(socket_.get(), SHUT_RDWR);
  while (::waitpid(keeper_, nullptr, 0) < 0 && errno == EINTR) continue;
  keeper_ = 0;
}

bool is_alive(pid_t pid) {
  const char state = status_of(fmt::format("/proc/{}", pid)).state;
  return state != 'X' && state != 'Z';
}

}  // namespace rankcheck::watch
