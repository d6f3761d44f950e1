// Transfers that hang on NCCL must hang on the virtual GPUs. A real hang cannot be tried in a test,
// so these are no rules for real GPUs.
#include <unistd.h>

#include <future>
#include <iostream>
#include <thread>

#include "harness/backends/torch_release.h"
#include "harness/backends/virtual/stand_ins.h"
#include "tests/backends/collectives.h"

namespace rankcheck::test {
namespace {

using Body = std::function<void(const Rank&)>;

/// Each rank ends with its thread still stuck. One that left earlier would make its peers fail.
[[noreturn]] void leave_together(c10d::Store& store, int processes) {
  if (store.add("waited", 1) == processes) store.add("all waited", 1);
  store.wait({"all waited"});
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

/// After `prepare`, which must end, `body` must end on none of the first `stuck` ranks. A slow
/// machine cannot fail the test: only the calls that never end have little patience.
void expect_deadlock(int processes, int stuck, const Body& prepare, const Body& body) {
  run_ranks({.processes = processes}, [&](const Rank& r) {
    prepare(r);
    // The store lines the ranks up without using the group.
    const auto store = r.group->getStore()->clone();
    if (store->add("prepared", 1) == processes) store->add("all prepared", 1);
    store->wait({"all prepared"});
    const auto ended = std::make_shared<std::promise<void>>();
    std::thread([&, ended] {
      const c10::DeviceGuard guard(r.devices[0]);
      if (r.index >= stuck) return;
      try {
        body(r);
        synchronize_devices(r.devices);
      } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
      }
      ended->set_value();
    }).detach();
    EXPECT_EQ(ended->get_future().wait_for(std::chrono::milliseconds(500)),
              std::future_status::timeout);
    leave_together(*store, processes);
  });
}

void nothing(const Rank& /*r*/) {}

void connect_both_ways(const Rank& r) {
  transfer(r, r.tensor({0}));
  (r.index == 1 ? isend(r, r.tensor({0}), 0) : irecv(r, r.tensor({0}), 1))->wait();
}

void receive_then_send(const Rank& r) {
  const auto receiving = irecv(r, r.tensor({0}), 1 - r.index);
  isend(r, r.tensor({0}), 1 - r.index);
  receiving->wait();
}

void send_round_the_ring(const Rank& r) {
  isend(r, r.tensor({0}), (r.index + 1) % 3);
  irecv(r, r.tensor({0}), (r.index + 2) % 3)->wait();
}

void bind_to_device(const Rank& r) {
  r.group->getDefaultBackend()->eagerConnectSingleDevice(r.devices[0]);
}

TEST(Deadlocks, RingOfSendsOutsideABatch) {
  expect_deadlock(3, 3, nothing, send_round_the_ring);
  expect_deadlock(3, 3, bind_to_device, send_round_the_ring);
}

TEST(Deadlocks, BothReceiveFirst) {
  expect_deadlock(2, 2, nothing, receive_then_send);
  expect_deadlock(2, 2, connect_both_ways, receive_then_send);
}

/// The later group connects all ranks at once, and has one communicator for all its transfers.
bool has_nccl2() { return virtual_gpus::torch_has_cuda() && RANKCHECK_TORCH_RELEASE >= 215; }

TEST(Deadlocks, FirstBatchAmongSomeRanks) {
  if (has_nccl2()) GTEST_SKIP() << "this hangs only in the classic process group";
  expect_deadlock(3, 2, nothing, [](const Rank& r) {
    batch(r, [&] { (r.index == 0 ? isend : irecv)(r, r.tensor({0}), 1 - r.index); })->wait();
  });
}

TEST(Deadlocks, BatchedSendAndPlainReceive) {
  if (has_nccl2()) GTEST_SKIP() << "this hangs only in the classic process group";
  const auto reduce = [](const Rank& r) { all_reduce(r, r.tensor({0})); };
  expect_deadlock(2, 2, reduce, [](const Rank& r) {
    if (r.index == 0) batch(r, [&] { isend(r, r.tensor({0}), 1); })->wait();
    if (r.index == 1) irecv(r, r.tensor({0}), 0)->wait();
  });
}

TEST(Deadlocks, CollectiveBehindAReceiveInABoundGroup) {
  const auto prepare = [](const Rank& r) {
    bind_to_device(r);
    connect_both_ways(r);
  };
  expect_deadlock(2, 2, prepare, [](const Rank& r) {
    if (r.index == 1) irecv(r, r.tensor({0}), 0);
    all_reduce(r, r.tensor({0}));
    if (r.index == 0) isend(r, r.tensor({0}), 1);
  });
}

TEST(Deadlocks, NoneWhereAnAllToAllHasConnectedTheRanks) {
  run_ranks({.processes = 3}, [](const Rank& r) {
    all_to_all(r, r.tensor({0, 0, 0}), r.tensor({0, 0, 0}));
    // The send only queues, so the last rank gets to tell the first to receive it.
    const auto store = r.group->getStore();
    const Tensor number = r.tensor({static_cast<double>(r.index)});
    if (r.index == 2) {
      const auto sending = batch(r, [&] { isend(r, number, 0); });
      store->add("sent", 1);
      sending->wait();
    } else if (r.index == 0) {
      store->wait({"sent"});
      batch(r, [&] { irecv(r, number, 2); })->wait();
      EXPECT_EQ(values_of(number), Values{2});
    }
  });
}

}  // namespace
}  // namespace rankcheck::test
