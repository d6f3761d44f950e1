#include "harness/launch/child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "harness/launch/spawn.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

constexpr Seconds kExitGrace{1};
constexpr int kLogLines = 15;

std::vector<std::string> entries_of(const Variables& variables) {
  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// Leaves the child unreaped, so that its id cannot pass to another process.
bool has_exited(pid_t pid) {
  siginfo_t info = {};
  return ::waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

}  // namespace

pid_t spawn(std::vector<std::string> argv, const Variables& environment, const Descriptor& log,
            const Descriptor& channel) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_adddup2(&actions, log.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, log.get(), STDERR_FILENO);
  if (channel.is_open()) {
    ::posix_spawn_file_actions_adddup2(&actions, channel.get(), Channel::kInherited);
  }
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::vector<std::string> entries = entries_of(environment);
  pid_t pid = 0;
  const int error = ::posix_spawnp(&pid, argv.at(0).c_str(), &actions, &attributes,
                                   c_strings(argv).data(), c_strings(entries).data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  errno = error;
  return error == 0 ? pid : -1;
}

Variables current_environment() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos)
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

Child::Child(std::string role, const std::vector<std::string>& argv, const Variables& variables,
             fs::path log)
    : role_(std::move(role)), log_(std::move(log)) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("cannot create a socket");
  }
  const Descriptor theirs(ends[1]);
  channel_.emplace(Descriptor(ends[0]), role_);
  Variables environment = variables;
  environment.merge(current_environment());
  const Descriptor output = open_file(log_, O_WRONLY | O_CREAT | O_TRUNC);
  pid_ = spawn(argv, environment, output, theirs);
  if (pid_ < 0) throw_errno("cannot start " + argv[0]);
}

Child::~Child() { end(); }

int Child::end() {
  if (status_) return *status_;
  ::shutdown(descriptor(), SHUT_RDWR);
  const Clock::time_point deadline = after(kExitGrace);
  while (!has_exited(pid_) && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  ::kill(-pid_, SIGKILL);
  ::waitpid(pid_, &status_.emplace(), 0);
  return *status_;
}

void Child::throw_gone() {
  const int status = end();
  std::string message =
      fmt::format("{} {}", role_,
                  WIFSIGNALED(status) ? "died of " + signal_name(WTERMSIG(status))
                                      : fmt::format("exited with status {}", WEXITSTATUS(status)));
  if (const std::string output = last_lines(log_, kLogLines); !output.empty()) {
    message += ":\n" + output;
  }
  throw ChannelClosed(message);
}

void Child::send(const Json& message) try {
  channel_->send(message);
} catch (const ChannelClosed&) {
  throw_gone();
}

std::optional<Json> Child::try_receive() try {
  return channel_->try_receive();
} catch (const ChannelClosed&) {
  throw_gone();
}

Json Child::receive(Seconds limit) try {
  return channel_->receive(limit);
} catch (const ChannelClosed&) {
  throw_gone();
}

}  // namespace rankcheck
