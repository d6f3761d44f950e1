#include "harness/launch/fork_server.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <map>
#include <utility>
#include <vector>

#include "harness/launch/descendants.h"
#include "harness/launch/runaways.h"
#include "harness/launch/sockets.h"

namespace rankcheck {
namespace {

// A rank's pipe usually wakes the server. This covers one whose own children keep the pipe open.
constexpr std::chrono::milliseconds kReapPeriod{20};
// After this, a killed rank is left to the slower `kill_descendants`.
constexpr Seconds kDeathLimit{5};

constexpr char kReturned = 'r';
constexpr char kThrew = 't';

/// Leads a process group, so that what the rank starts is frozen with it.
struct RankProcess {
  int rank;
  pid_t pid;
  Descriptor done_pipe;
  bool reported = false;
  bool released = false;

  std::optional<RankEnd> find_end() {
    char byte = 0;
    const ssize_t count = done_pipe.is_open() ? ::read(done_pipe.get(), &byte, 1) : -1;
    if (count == 1) return RankEnd{rank, byte == kReturned ? Ending::returned : Ending::threw, 0};
    if (count == 0) done_pipe = Descriptor();

    siginfo_t info = {};  // Unreaped, the rank keeps its group's id from passing to another.
    if (::waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid == 0) {
      return std::nullopt;
    }
    return RankEnd{rank, info.si_code == CLD_EXITED ? Ending::exited : Ending::signalled,
                   info.si_status};
  }

  /// SIGKILL does not end a rank that is stuck in a driver, and a debugger keeps one unreaped.
  void reap(Clock::time_point deadline) const {
    const Descriptor exited = exit_notice(pid);
    if (exited.is_open()) {
      wait_for_input(std::array{exited.get()},
                     std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()));
    }
    ::waitpid(pid, nullptr, WNOHANG);
  }
};

void become_rank(const ForkedRank& rank, pid_t server) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != server) ::_exit(1);

  // Ranks outnumber cores, and wake each other all the time. This policy lets a rank finish its
  // turn before the one that it woke runs.
  const sched_param no_priority = {};
  ::sched_setscheduler(0, SCHED_BATCH, &no_priority);

  const Descriptor log =
      open_file(RankFiles(rank.folder(), rank.place.rank).log, O_WRONLY | O_CREAT | O_APPEND);
  ::dup2(log.get(), STDOUT_FILENO);
  ::dup2(log.get(), STDERR_FILENO);
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0));
  fs::current_path(rank.folder());
}

class ForkServer {
 public:
  ForkServer(Channel channel, std::function<pid_t()> fork)
      : channel_(std::move(channel)), fork_(std::move(fork)) {
    adopt_orphans();
  }
  ForkServer(const ForkServer&) = delete;
  ForkServer& operator=(const ForkServer&) = delete;
  ~ForkServer() {
    if (!ranks_.empty()) kill_ranks();
  }

  ForkedRank serve() {
    while (true) {
      while (const std::optional<Json> request = channel_.try_receive()) {
        if (request->contains("release")) {
          releases_ = true;
        } else if (request->contains("stop")) {
          report_ends();
          kill_ranks();
          channel_.send({{"stopped", true}});
        } else if (auto rank = start(request->at("start").get<LaunchSpec>())) {
          return *std::move(rank);
        }
      }
      report_ends();
      if (releases_) release_ranks();
      wait();
    }
  }

 private:
  std::optional<ForkedRank> start(LaunchSpec spec) {
    // Listening before any rank exists spares the others from retrying until rank 0 is up.
    Descriptor listener;
    if (spec.store_port == 0) {
      listener = listen_on(spec.store_address);
      spec.store_port = port_of(listener);
    }
    static_cast<void>(std::fflush(nullptr));
    const pid_t server = ::getpid();
    guard_.emplace(spec);
    for (const Place& place : spec.places) {
      std::array<int, 2> ends{};
      if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) throw_errno("cannot create a pipe");
      Descriptor read_end(ends[0]);
      Descriptor write_end(ends[1]);
      const pid_t pid = fork_();
      if (pid < 0) throw_errno("cannot fork a rank");
      if (pid == 0) {
        ranks_.clear();
        ForkedRank rank{spec, place, place.rank == 0 ? std::move(listener) : Descriptor(),
                        std::move(write_end)};
        become_rank(rank, server);
        return rank;
      }
      ::setpgid(pid, pid);  // On both sides of the fork, since either may come first.
      ranks_.push_back({place.rank, pid, std::move(read_end)});
      guard_->add(place.rank, pid);
    }
    std::map<int, pid_t> pids;
    for (const RankProcess& process : ranks_) pids[process.rank] = process.pid;
    channel_.send({{"store_port", spec.store_port}, {"pids", pids}});
    return std::nullopt;
  }

  void report_ends() {
    for (RankProcess& process : ranks_) {
      if (process.reported) continue;
      if (const std::optional<RankEnd> end = process.find_end()) {
        process.reported = true;
        channel_.send({{"end", *end}});
      }
    }
    if (const auto end = guard_ ? guard_->check() : std::nullopt) channel_.send({{"end", *end}});
  }

  /// With their children, which hold copies of their sockets.
  void release_ranks() {
    for (RankProcess& process : ranks_) {
      if (process.reported && !std::exchange(process.released, true)) kill_group(process.pid);
    }
  }

  void wait() const {
    std::vector<int> descriptors{channel_.descriptor()};
    for (const RankProcess& process : ranks_) {
      if (!process.reported) descriptors.push_back(process.done_pipe.get());
    }
    wait_for_input(descriptors, ranks_.empty() ? std::chrono::seconds(60) : kReapPeriod);
  }

  void kill_ranks() {
    // All are frozen before any dies, or the survivors' logs would end in errors about it.
    for (const RankProcess& process : ranks_) ::kill(-process.pid, SIGSTOP);
    for (const RankProcess& process : ranks_) ::kill(process.pid, SIGKILL);
    const Clock::time_point deadline = after(kDeathLimit);
    for (const RankProcess& process : ranks_) process.reap(deadline);
    kill_descendants(spared_);
    spared_ = find_children();
    ranks_.clear();
    guard_.reset();
    releases_ = false;
  }

  Channel channel_;
  std::function<pid_t()> fork_;
  std::vector<RankProcess> ranks_;
  std::optional<RunawayGuard> guard_;
  bool releases_ = false;
  /// Those that the trainer started as it loaded, and any that nothing could end.
  std::set<pid_t> spared_ = find_children();
};

}  // namespace

void ForkedRank::linger(Ending ending) const {
  static_cast<void>(std::fflush(nullptr));
  const bool returned = ending == Ending::returned;
  if (::write(done_pipe.get(), returned ? &kReturned : &kThrew, 1) != 1) {
    ::_exit(returned ? 0 : 1);  // The trainer closed the pipe.
  }
  if (!returned && spec.errors_spread) ::_exit(1);
  while (true) ::pause();
}

std::optional<ForkedRank> serve_forks(Channel channel, const std::function<pid_t()>& fork) {
  try {
    return ForkServer(std::move(channel), fork).serve();
  } catch (const ChannelClosed&) {
    return std::nullopt;
  }
}

}  // namespace rankcheck
