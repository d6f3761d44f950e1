#include "harness/launch/rank_server.h"

#include <fmt/format.h>
#include <sys/syscall.h>

#include <cstdlib>
#include <fstream>

#include "harness/support/layout.h"

namespace rankcheck {
namespace {

constexpr Seconds kAnswerLimit{60};

std::string prepended(const std::string& entry, const char* variable) {
  const char* rest = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing sets any.
  return rest == nullptr || *rest == '\0' ? entry : fmt::format("{}:{}", entry, rest);
}

Variables server_variables(const TrainerCommand& trainer, Backend backend) {
  Variables variables = trainer.variables;
  variables[kBackendVariable] = name_of(backend);
  // A thread pool does not survive a fork, and the ranks fill the cores as it is.
  for (const char* pool : {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"}) {
    variables[pool] = "1";
  }
  // Each rank would otherwise look up anew every function of LibTorch that it calls.
  variables["LD_BIND_NOW"] = "1";
  // By name and not by path, since LD_PRELOAD cannot hold a path with a space.
  variables["LD_PRELOAD"] = prepended(kShimLibrary, "LD_PRELOAD");
  variables["LD_LIBRARY_PATH"] = prepended(shim_folder(), "LD_LIBRARY_PATH");
  return variables;
}

/// Its first thread is in a futex, and all the others sleep too. False where /proc does not tell.
bool waits_for_own_threads(pid_t pid) {
  const fs::path process = fmt::format("/proc/{}", pid);
  int call = -1;
  if (!(std::ifstream(process / "syscall") >> call) || call != SYS_futex) return false;
  std::error_code gone;
  for (fs::directory_iterator thread(process / "task", gone), end; !gone && thread != end;
       thread.increment(gone)) {
    std::string status;  // "ID (NAME) STATE ...", where the name may hold anything.
    std::getline(std::ifstream(thread->path() / "stat"), status);
    if (!status.substr(status.rfind(')') + 1).starts_with(" S")) return false;
  }
  return !gone;
}

}  // namespace

RankServer::RankServer(const TrainerCommand& trainer, Backend backend, const fs::path& log,
                       Seconds start_limit)
    : name_("the trainer " + fs::path(trainer.argv.back()).filename().string()),
      start_limit_(start_limit),
      child_(name_, trainer.argv, server_variables(trainer, backend), log) {}

const Greeting& RankServer::greeting() {
  if (greeting_) return *greeting_;
  Json message;
  try {
    message = child_.receive(start_limit_);
  } catch (const ChannelClosed& gone) {
    throw HarnessError(fmt::format("before it could serve any case, {}", gone.what()));
  }
  if (message.value("protocol", 0) != kProtocol) {
    throw HarnessError(name_ + " was built with another rankcheck: rebuild it with this one");
  }
  return greeting_.emplace(message.get<Greeting>());
}

int RankServer::start(const LaunchOrder& order) {
  greeting();
  child_.send({{"start", order}});
  const Json answer = child_.receive(kAnswerLimit);
  answer.at("pids").get_to(pids_);
  return answer.at("store_port");
}

bool RankServer::is_blocked(int rank) const {
  const auto pid = pids_.find(rank);
  return pid != pids_.end() && waits_for_own_threads(pid->second);
}

std::vector<RankEnd> RankServer::collect() {
  std::vector<RankEnd> ends;
  while (const std::optional<Json> message = child_.try_receive()) {
    ends.push_back(message->at("end").get<RankEnd>());
  }
  return ends;
}

void RankServer::stop() {
  child_.send({{"stop", true}});
  while (!child_.receive(kAnswerLimit).contains("stopped")) continue;
}

}  // namespace rankcheck
