#include "harness/launch/rank_server.h"

#include <fmt/format.h>
#include <sys/syscall.h>

#include <array>
#include <fstream>

#include "harness/support/has.h"
#include "harness/support/layout.h"

namespace rankcheck {
namespace {

constexpr Seconds kAnswerLimit{60};
constexpr auto kListeningThreads =
    std::to_array<std::string_view>({"gloo_tcp_loop", "pt_tcpstore_uv", "rankcheck_gpus"});

Variables server_environment(const Torch& torch, Backend backend) {
  Variables variables = current_environment();
  variables[kBackendVariable] = name_of(backend);
  // A thread pool does not survive a fork, and the ranks fill the cores as it is.
  for (const char* pool : {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"}) {
    variables[pool] = "1";
  }
  // Otherwise `torch.cuda.is_available()`, which many imports call, starts the driver in the
  // server, and no rank that is forked from it can use CUDA.
  variables["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1";
  // With a real GPU in sight, even Adam on the CPU makes a context on it.
  if (backend == Backend::gloo) variables["CUDA_VISIBLE_DEVICES"] = "";
  if (backend == Backend::virtual_gpus) {
    variables.erase("CUDA_VISIBLE_DEVICES");  // It was meant for real GPUs.
    if (torch.has_cuda) preload(variables, kStandInsLibrary);
  }
  preload(variables, kShimLibrary);
  return variables;
}

Process server_process(const TrainerCommand& trainer, Backend backend) {
  const Torch torch = find_torch(trainer.python, {trainer.part});
  Process process{trainer.argv, server_environment(torch, backend)};
  // Each rank would otherwise look up anew every function of LibTorch that it calls. Python loads
  // torch in that way by itself, and MKL fails under this variable if NumPy is the first to load
  // it.
  if (trainer.kind != TrainerCommand::Kind::python) process.environment["LD_BIND_NOW"] = "1";
  if (trainer.kind == TrainerCommand::Kind::own_program) {
    return torch.program(trainer.argv.front(), std::move(process.environment));
  }
  if (trainer.kind == TrainerCommand::Kind::python) {
    // -P keeps the current folder off the path, and -u leaves no output behind in a killed rank.
    process.argv.insert(process.argv.begin(), {torch.python, "-Pu", "-m", "rankcheck._rank"});
    prepend_path(process.environment, "PYTHONPATH", python_folder());
  }
  return process;
}

/// Each of its threads waits for another, but for those that listen to its peers. So none computes,
/// sleeps, reads or waits for a child. False where /proc does not tell.
bool waits_for_own_threads(pid_t pid) {
  std::error_code gone;
  for (fs::directory_iterator thread(fmt::format("/proc/{}/task", pid), gone), end;
       !gone && thread != end; thread.increment(gone)) {
    int call = 0;
    if (!(std::ifstream(thread->path() / "syscall") >> call)) return false;  // It says "running".
    std::string name;
    std::ifstream(thread->path() / "comm") >> name;
    if (call != SYS_futex && !has(kListeningThreads, name)) return false;
  }
  return !gone;
}

}  // namespace

void require_parts_of(const std::vector<TrainerCommand>& trainers) {
  std::set<TorchPart> parts;
  for (const TrainerCommand& trainer : trainers) parts.insert(trainer.part);
  if (!trainers.empty()) find_torch(trainers.front().python, parts);
}

RankServer::RankServer(const TrainerCommand& trainer, Backend backend, Seconds timeout)
    : name_("the trainer " + fs::path(trainer.argv.back()).filename().string()),
      start_limit_(server_start_limit(timeout)),
      child_(name_, server_process(trainer, backend)) {}

const Greeting& RankServer::greeting() {
  if (greeting_) return *greeting_;
  Json message;
  try {
    message = child_.receive(start_limit_);
  } catch (const ChannelClosed& gone) {
    throw HarnessError(fmt::format("before it could serve any case, {}", gone.what()));
  }
  if (const std::string version = message.value("version", "?"); version != kVersion) {
    throw HarnessError(fmt::format("{} was built with rankcheck {}: rebuild it with {}", name_,
                                   version, kVersion));
  }
  return greeting_.emplace(message.get<Greeting>());
}

int RankServer::start(const LaunchSpec& spec) {
  greeting();
  child_.send({{"start", spec}});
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
