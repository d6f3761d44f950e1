// The reference trainer, but for one misdeed that MISDEED names. Most are rank 1's. misdeeds.py has
// the same for Python. Each "endless" one stops at a size that a shared machine can bear.
#include <fcntl.h>
#include <rankcheck/trainer.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "reference_trainer/trainer.h"

namespace {

namespace fs = std::filesystem;

constexpr int kMiB = 1 << 20;
constexpr int kEndlessMiB = 6 * 1024;

[[noreturn]] void sleep_for_good() {
  while (true) ::pause();
}

void pour(std::ostream& stream, int mebibytes) {
  std::string block(kMiB, 'x');
  block.back() = '\n';
  for (int i = 0; i < mebibytes; ++i) stream << block;
  stream.flush();
}

/// Goes on only once the log takes far less of the disk than was written.
void chatter() {
  pour(std::cout, 128);
  struct stat log = {};
  while (::fstat(STDOUT_FILENO, &log) == 0 && log.st_blocks * 512 > 8 * kMiB) ::usleep(10'000);
}

/// The daemon holds a lock for as long as it lives, so a later launch can tell that it is dead.
void daemonize(bool keeps_forking) {
  const int lock = ::open(std::getenv("LOCK_FILE"), O_RDWR | O_CREAT, 0600);
  if (::flock(lock, LOCK_EX | LOCK_NB) != 0) throw std::runtime_error("an earlier daemon lives");
  if (::fork() != 0) return;
  ::setsid();
  static_cast<void>(std::signal(SIGTERM, SIG_IGN));
  for (int forks = 0; forks < (keeps_forking ? 50'000 : 1); ++forks) {
    if (::fork() != 0) std::_Exit(0);
    ::usleep(300);
  }
  sleep_for_good();
}

void hoard() {
  std::vector<std::string> blocks;
  while (blocks.size() < kEndlessMiB) blocks.emplace_back(kMiB, 'x');
  sleep_for_good();
}

void misbehave_first(rankcheck::Session& session, std::string_view misdeed) {
  if (misdeed == "segfault") static_cast<void>(std::raise(SIGSEGV));
  if (misdeed == "exit") std::_Exit(0);
  if (misdeed == "kill-server") ::kill(::getppid(), SIGKILL);
  if (misdeed == "sleep") {
    static_cast<void>(std::signal(SIGTERM, SIG_IGN));
    if (::fork() == 0) {
      ::setsid();
      std::ofstream(std::getenv("ASLEEP_FILE")) << ::getpid();
    }
    sleep_for_good();
  }
  if (misdeed.starts_with("chatter")) chatter();
  if (misdeed == "chatter-and-throw") throw std::runtime_error("after all that");
  if (misdeed == "throw-at-length") throw std::runtime_error(std::string(8 * kMiB, 'x'));
  if (misdeed == "flood-output") pour(std::cout, kEndlessMiB);
  if (misdeed == "flood-disk") {
    std::ofstream file("heap");
    pour(file, kEndlessMiB);
  }
  if (misdeed == "flood-trace") {
    const std::string name(10'000, 'x');
    for (int i = 0; i < 100 * 1024; ++i) session.report(name, at::ones({}));
  }
  if (misdeed.starts_with("flood")) sleep_for_good();
  if (misdeed == "hoard") hoard();
  if (misdeed == "allocate-too-much") at::empty({std::int64_t{1} << 58});
  if (misdeed == "daemon" || misdeed == "restless-daemon") daemonize(misdeed != "daemon");
  if (misdeed.starts_with("close")) {
    for (int fd = 0; fd < (misdeed == "close-output" ? 3 : 1024); ++fd) ::close(fd);
  }
}

void misbehave_last(std::string_view misdeed) {
  const auto cut = [](const char* file) { fs::resize_file(file, fs::file_size(file) / 2); };
  if (misdeed == "cut-trace") cut("rank-1.trace");
  if (misdeed == "cut-tensors") cut("rank-1.tensors");
  if (misdeed == "empty-trace") fs::resize_file("rank-1.trace", 0);
  if (misdeed == "remove-trace") fs::remove("rank-1.trace");
}

void train(rankcheck::Session& session, std::string_view misdeed) {
  if (misdeed == "idle") return;
  if (misdeed == "shared-file") std::ofstream(session.checkpoint_folder() / "notes") << "mine";
  const bool is_culprit = session.group()->getRank() == 1;
  if (is_culprit) {
    std::cout << "last words" << '\n';
    if (misdeed == "leave") return;
    misbehave_first(session, misdeed);
  }
  reference::description().train(session);
  if (is_culprit) misbehave_last(misdeed);
}

}  // namespace

int main(int argc, char** argv) {
  rankcheck::Trainer trainer = reference::description();
  trainer.name = "misbehaving";
  trainer.train = [](rankcheck::Session& session) { train(session, std::getenv("MISDEED")); };
  if (const char* version = std::getenv("BUILT_WITH")) {
    return rankcheck::detail::serve(version, argc, argv, trainer);
  }
  return rankcheck::serve(argc, argv, trainer);
}
