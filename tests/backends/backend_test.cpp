#include <ATen/Context.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>
#include <set>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "harness/backends/nccl_variables.h"
#include "harness/backends/torch_release.h"
#include "harness/backends/virtual/stand_ins.h"
#include "harness/support/errors.h"
#include "tests/backends/collectives.h"
#include "tests/backends/rules.h"

namespace rankcheck::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Rules : public testing::TestWithParam<Rule> {};

TEST_P(Rules, Hold) {
  const Rule& rule = GetParam();
  if (rule.needs_two_devices && !has_two_devices()) {
    GTEST_SKIP() << "this rule needs two GPUs, and the machine has one";
  }
  if (rule.classic_only && virtual_gpus::torch_has_cuda() && RANKCHECK_TORCH_RELEASE >= 215) {
    GTEST_SKIP() << "this rule is the classic process group's, and this torch uses nccl2";
  }
  const Launch launch{
      .backend = backend_under_test(), .processes = rule.processes, .replicas = rule.replicas};
  run_ranks(launch, [&](const Rank& rank) {
    if (rule.refusal == nullptr) {
      rule.body(rank);
    } else {
      EXPECT_THAT([&] { rule.body(rank); },
                  testing::ThrowsMessage<std::exception>(testing::ContainsRegex(rule.refusal)));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Placement, Rules, testing::ValuesIn(placement_rules()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Collective, Rules, testing::ValuesIn(collective_rules()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Transfer, Rules, testing::ValuesIn(transfer_rules()),
                         testing::PrintToStringParamName());

/// The addresses of this process's listening sockets; 0 stands for any that is not IPv4.
std::set<std::uint32_t> listening_addresses() {
  std::set<std::uint32_t> addresses;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    int listens = 0;
    socklen_t size = sizeof listens;
    getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
    if (listens == 0) continue;
    sockaddr_in address{};
    size = sizeof address;
    getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size);
    addresses.insert(address.sin_family == AF_INET ? ntohl(address.sin_addr.s_addr) : 0);
  }
  return addresses;
}

TEST(Backends, ListenOnlyOnTheSeatsAddress) {
  for (const Backend backend : {Backend::gloo, Backend::virtual_gpus}) {
    run_ranks({.backend = backend, .processes = 2, .address = "127.0.0.5"}, [](const Rank& rank) {
      EXPECT_THAT(values_of(all_reduce(rank, rank.tensor({1}))), ElementsAre(2));
      EXPECT_THAT(listening_addresses(), ElementsAre(0x7f000005));
    });
  }
}

TEST(Backends, SayWhatKindOfDeviceTheyHave) {
  run_alone([] {
    const BackendStatus gloo = inspect_backend(Backend::gloo);
    EXPECT_FALSE(gloo.absent || gloo.gpus);
    EXPECT_EQ(gloo.facts.at("device_kind"), "cpu");
    EXPECT_EQ(gloo.facts.at("torch"), RANKCHECK_TORCH_VERSION);
    EXPECT_EQ(inspect_backend(Backend::virtual_gpus).facts.at("device_kind"), "virtual");
  });
}

TEST(Backends, SayWhyTheyAreAbsent) {
  for (const Backend backend : {Backend::nccl, Backend::gloo_cuda}) {
    run_alone([&] {
      setenv("CUDA_VISIBLE_DEVICES", "", /*replace=*/1);
      const std::string why = inspect_backend(backend).absent.value();
      if (virtual_gpus::torch_has_cuda()) {
        EXPECT_THAT(why, testing::AnyOf(HasSubstr("no GPU"), HasSubstr("without NCCL")));
      } else {
        EXPECT_THAT(why, HasSubstr("CPU-only"));
      }
      EXPECT_THAT([&] { open_devices(backend, {}); }, testing::ThrowsMessage<HarnessError>(why));
    });
  }
}

/// The first rank of a machine with four of them, in a launch that spans two.
Seat on_a_cluster(bool share_gpus) {
  return {.processes = 8, .local_processes = 4, .share_gpus = share_gpus, .address = "192.0.2.1"};
}

TEST(NcclVariables, LetTheWatchdogAbortWithinASecond) {
  const auto variables = nccl_variables({}, 1);
  for (const char* name :
       {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "TORCH_FR_WAIT_TIMEOUT_DUMP_MILSEC"}) {
    EXPECT_LT(4 * std::stoi(variables.at(name)), 1000) << name;  // It sleeps four times as long.
  }
}

TEST(NcclVariables, GiveUnequalMachinesOneNetworkWhenGpusAreShared) {
  const auto short_of_gpus = nccl_variables(on_a_cluster(true), 2);
  const auto with_enough = nccl_variables(on_a_cluster(true), 4);
  for (const char* name : {"NCCL_NET", "NCCL_IB_DISABLE", "NCCL_NVLS_ENABLE"}) {
    EXPECT_EQ(with_enough.at(name), short_of_gpus.at(name)) << name;
  }
  EXPECT_EQ(short_of_gpus.at("NCCL_HOSTID"), "rankcheck-0");
  EXPECT_FALSE(with_enough.contains("NCCL_HOSTID"));
}

TEST(NcclVariables, LeaveTheNetworkToTheSiteExceptOnOneMachine) {
  for (const auto& [name, value] : nccl_variables(on_a_cluster(false), 4)) {
    EXPECT_THAT(name, testing::StartsWith("TORCH_"));
  }
  EXPECT_EQ(nccl_variables({}, 1).at("NCCL_SOCKET_IFNAME"), "=lo");
}

TEST(Gloo, ReducesHostTensors) {
  for (const int processes : {1, 3}) {
    run_ranks({.backend = Backend::gloo, .processes = processes}, [&](const Rank& rank) {
      EXPECT_EQ(rank.group->getRank(), rank.index);
      EXPECT_THAT(values_of(all_reduce(rank, at::ones({1}))), ElementsAre(processes));
      EXPECT_TRUE(rank.group->barrier()->wait());
    });
  }
}

TEST(Gloo, PutsEveryReplicaOnTheCpu) {
  run_ranks({.backend = Backend::gloo, .replicas = 2}, [](const Rank& rank) {
    EXPECT_THAT(rank.devices, ElementsAre(at::Device(at::kCPU), at::Device(at::kCPU)));
  });
}

TEST(Gloo, ConnectsBesideAVirtualGroup) {
  run_ranks({}, [](const Rank& /*rank*/) {
    const auto store = c10::make_intrusive<c10d::HashStore>();
    const Rank host{.devices = {at::kCPU},
                    .group = connect_group(Backend::gloo, {}, store, std::chrono::minutes(1))};
    EXPECT_THAT(values_of(all_reduce(host, host.tensor({3}))), ElementsAre(3));
  });
}

}  // namespace
}  // namespace rankcheck::test
