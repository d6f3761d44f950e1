#include <ATen/Parallel.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <torch/csrc/distributed/c10d/FileStore.hpp>

#include "harness/backends/virtual/stand_ins.h"
#include "harness/launch/process.h"
#include "harness/support/files.h"
#include "harness/support/layout.h"
#include "harness/support/names.h"
#include "tests/backends/ranks.h"

namespace rankcheck::test {
namespace {

constexpr std::chrono::seconds kDeadline(120);

Backend chosen_backend = Backend::virtual_gpus;
int distinct_devices = 0;

/// The child exits with what `body` returns.
pid_t start(const std::function<int()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw_errno("fork");
  if (child != 0) return child;
  alarm(kDeadline.count());
  const int status = body();
  std::fflush(nullptr);
  _exit(status);
}

/// A shell's way of putting it: 128 + N for signal N.
int exit_status(pid_t child) {
  int status = 0;
  if (waitpid(child, &status, 0) != child) throw_errno("waitpid");
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

pid_t start_test(const std::function<void()>& body) {
  return start([&] {
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    return testing::Test::HasFailure() ? 1 : 0;
  });
}

void run_rank(const Launch& launch, int index, const fs::path& store_path,
              const std::function<void(const Rank&)>& body) {
  SCOPED_TRACE("rank " + std::to_string(index));
  preload_backend(launch.backend);
  at::set_num_threads(1);
  const Seat seat{.rank = index,
                  .processes = launch.processes,
                  .local_rank = index,
                  .local_processes = launch.processes,
                  .replicas = launch.replicas,
                  .share_gpus = true,
                  .address = launch.address};
  const auto store = c10::make_intrusive<c10d::FileStore>(store_path, -1);
  const Rank rank{.index = index,
                  .devices = open_devices(launch.backend, seat),
                  .group = connect_group(launch.backend, seat, store, 2 * kDeadline)};
  EXPECT_NO_THROW(body(rank));
  if (testing::Test::HasFailure()) _exit(std::fflush(nullptr) + 1);  // Its stream may never end.
  synchronize_devices(rank.devices);
  // A rank that leaves early would break its peers' connections.
  if (store->add("finished", 1) == launch.processes) store->add("all finished", 1);
  store->wait({"all finished"}, kDeadline);
}

/// Zero, after saying why, if the backend is absent.
int count_distinct_devices(Backend backend) {
  const int status = exit_status(start([&] {
    const BackendStatus found = inspect_backend(backend);
    if (found.absent) std::cerr << name_of(backend) << " is absent: " << *found.absent << '\n';
    return found.absent ? 0 : std::min(found.gpus.value_or(2), 2);
  }));
  return status <= 2 ? status : 0;
}

}  // namespace

void run_ranks(const Launch& launch, const std::function<void(const Rank&)>& body) {
  const TemporaryFolder folder;
  std::vector<pid_t> ranks;
  ranks.reserve(static_cast<std::size_t>(launch.processes));
  for (int index = 0; index < launch.processes; ++index) {
    ranks.push_back(start_test([&] { run_rank(launch, index, folder.path() / "store", body); }));
  }
  // The ranks that wait for a failed one are stopped, so that a failure is as quick as a pass.
  while (!ranks.empty()) {
    siginfo_t ended{};
    if (waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT) != 0) throw_errno("waitid");
    const int status = exit_status(ended.si_pid);
    std::erase(ranks, ended.si_pid);
    if (status == 0) continue;
    for (const pid_t other : ranks) {
      kill(other, SIGKILL);
      exit_status(other);
    }
    FAIL() << "a rank ended with status " << status;
  }
}

void run_alone(const std::function<void()>& body) { EXPECT_EQ(exit_status(start_test(body)), 0); }

Backend backend_under_test() { return chosen_backend; }

bool has_two_devices() { return distinct_devices >= 2; }

Values values_of(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu().to(at::kDouble).contiguous();
  return {host.const_data_ptr<double>(), host.const_data_ptr<double>() + host.numel()};
}

}  // namespace rankcheck::test

int main(int argc, char** argv) {
  using namespace rankcheck;
  if (const char* name = std::getenv("RANKCHECK_TEST_BACKEND")) {
    const auto backend = from_name<Backend>(name);
    if (backend != Backend::virtual_gpus && backend != Backend::nccl) {
      std::cerr << "RANKCHECK_TEST_BACKEND must be virtual or nccl, not '" << name << "'\n";
      return 2;
    }
    test::chosen_backend = *backend;
  }
  const bool lacks_stand_ins =
      virtual_gpus::torch_has_cuda() && virtual_gpus::find_stand_ins() == nullptr;
  if (test::chosen_backend == Backend::virtual_gpus && lacks_stand_ins) {
    constexpr const char* kHasRestarted = "_RANKCHECK_TESTS_HAVE_RESTARTED";
    Process again{{argv, argv + argc}, current_environment({{kHasRestarted, "1"}})};
    prepend_path(again.environment, "LD_PRELOAD", kStandInsLibrary);
    prepend_path(again.environment, "LD_LIBRARY_PATH", shim_folder());
    if (std::getenv(kHasRestarted) == nullptr) become(again, "the tests");
  }
  testing::InitGoogleTest(&argc, argv);
  test::distinct_devices = test::count_distinct_devices(test::chosen_backend);
  return test::distinct_devices == 0 ? 1 : RUN_ALL_TESTS();
}
