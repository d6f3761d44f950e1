#include "harness/rank/serve.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <caffe2/core/common.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "harness/rank/probe/disruptor.h"
#include "harness/rank/session.h"
#include "harness/rank/setup.h"

namespace rankcheck {
namespace {

[[noreturn]] void run_rank(const ForkedRank& rank, const std::function<void(Session&)>& train) {
  const std::vector<at::Device> devices = open_devices(rank.spec.job.backend, seat_of(rank));
  at::manual_seed(private_seed(rank));
  std::srand(static_cast<unsigned>(private_seed(rank)));
  Probe& probe = Probe::start(rank.folder(), rank.place.rank, devices);
  arm_disruption(rank, probe);

  std::optional<RankSession> session;  // Outlives an error, and so do its connections.
  try {
    train(session.emplace(rank, devices, probe));
    synchronize_devices(devices);
  } catch (...) {
    const std::string message = current_error();
    fmt::print(stderr, "{}\n", message);
    probe.record("error", {{"message", message}});
    rank.linger(Ending::threw);
  }
  probe.record("finish");
  rank.linger(Ending::returned);
}

/// A trainer that was built before torch was replaced may still load, and then compute anything.
bool has_torch_of_its_build() {
  const std::map<std::string, std::string> compiled = CAFFE2_BUILD_STRINGS;
  return std::ranges::all_of(std::array{"TORCH_VERSION", "CUDA_VERSION"}, [&](const char* key) {
    return compiled.at(key) == caffe2::GetBuildOptions().at(key);
  });
}

}  // namespace

int serve(int argc, char** argv, const Trainer& trainer, const FaultyTrainers& faults) {
  const std::optional<Backend> backend = requested_backend();
  if (!backend) {
    fmt::print(stderr, "This is a trainer for rankcheck to start: rankcheck run --trainer {}\n",
               argc > 0 ? argv[0] : "PATH");
    return 2;
  }
  if (!has_torch_of_its_build()) {
    fmt::print(stderr, "This trainer was built for torch {}, and has loaded another: rebuild it\n",
               RANKCHECK_TORCH_VERSION);
    return 2;
  }
  Greeting greeting;
  greeting.trainer = trainer.name;
  greeting.strategies = trainer.strategies;
  greeting.precisions = trainer.precisions;
  greeting.features = trainer.features;
  for (const auto& [name, train] : faults) greeting.faults.push_back(name);

  preload_backend(*backend);
  at::set_num_threads(1);
  const std::optional<ForkedRank> rank = greet_and_serve(*backend, greeting, ::fork);
  if (rank) run_rank(*rank, rank->spec.fault ? faults.at(*rank->spec.fault) : trainer.train);
  return 0;
}

int detail::serve(const char* version, int argc, char** argv, const Trainer& trainer) {
  if (std::string_view(version) == kVersion) return rankcheck::serve(argc, argv, trainer, {});
  fmt::print(stderr, "This trainer was built with rankcheck {}: rebuild it with {}\n", version,
             kVersion);
  return 2;
}

const Seat& seat_of(const Session& session) {
  return dynamic_cast<const RankSession&>(session).seat();
}

}  // namespace rankcheck
