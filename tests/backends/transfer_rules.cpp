// Sends and receives that work on NCCL. Those that hang there are in deadlocks_test.cpp.
#include <thread>

#include "tests/backends/collectives.h"
#include "tests/backends/rules.h"

namespace rankcheck::test {
namespace {

Tensor own_number(const Rank& r) { return r.tensor({static_cast<double>(r.index)}); }

void expect_number(const Tensor& tensor, int number) {
  EXPECT_EQ(values_of(tensor), Values{static_cast<double>(number)});
}

c10::intrusive_ptr<c10d::Work> from_first(const Rank& r, const Tensor& tensor) {
  return r.index == 0 ? isend(r, tensor, 1) : irecv(r, tensor, 0);
}

/// The first two ranks swap their numbers in one batch.
void swap_in_a_batch(const Rank& r) {
  if (r.index > 1) return;
  const Tensor theirs = r.tensor({-1});
  batch(r, [&] {
    isend(r, own_number(r), 1 - r.index);
    irecv(r, theirs, 1 - r.index);
  })->wait();
  expect_number(theirs, 1 - r.index);
}

}  // namespace

// clang-format off
std::vector<Rule> transfer_rules() {
  return {
    on_ranks(3, all_hold("BatchedRingTurns", [](const Rank& r) {
      const Tensor received = r.tensor({-1});
      batch(r, [&] {
        irecv(r, received, (r.index + 2) % 3);
        isend(r, own_number(r), (r.index + 1) % 3);
      })->wait();
      expect_number(received, (r.index + 2) % 3);
    })),
    on_ranks(3, all_hold("RingTurnsIfOneRankReceivesFirst", [](const Rank& r) {
      const Tensor received = r.tensor({-1});
      if (r.index != 0) isend(r, own_number(r), (r.index + 1) % 3);
      irecv(r, received, (r.index + 2) % 3)->wait();
      if (r.index == 0) isend(r, own_number(r), 1);
      expect_number(received, (r.index + 2) % 3);
    })),
    on_ranks(3, all_hold("SomeRanksBatchAfterACollective", [](const Rank& r) {
      all_reduce(r, own_number(r));
      swap_in_a_batch(r);
    })),
    on_ranks(3, all_hold("SomeRanksBatchAfterABarrier", [](const Rank& r) {
      r.group->barrier()->wait();
      swap_in_a_batch(r);
    })),
    all_hold("MatchInTheOrderOfTheCalls", [](const Rank& r) {
      const Tensor numbers = at::arange(50, r.devices[0]) * (1 - r.index);
      c10::intrusive_ptr<c10d::Work> last;
      for (const Tensor& number : numbers.split(1)) last = from_first(r, number);
      last->wait();
      EXPECT_EQ(values_of(numbers), values_of(at::arange(50)));
    }),
    classic(all_hold("PendingReceiveHoldsUpNoCollective", [](const Rank& r) {
      transfer(r, own_number(r));
      const Tensor number = own_number(r);
      const auto pending = r.index == 1 ? from_first(r, number) : nullptr;
      expect_number(all_reduce(r, own_number(r)), 1);
      (pending ? pending : from_first(r, number))->wait();
      expect_number(number, 0);
    })),
    all_hold("EndWithoutAWait", [](const Rank& r) {
      const Tensor number = own_number(r);
      const auto work = from_first(r, number);
      while (!work->isCompleted()) std::this_thread::yield();
      expect_number(number, 0);
    }),
    all_hold("EndBeforeTheDeviceIsSynchronised", [](const Rank& r) {
      const Tensor numbers = at::full({1 << 20}, r.index, r.devices[0]);
      from_first(r, numbers);
      synchronize_devices(r.devices);
      expect_number(numbers[-1], 0);
    }),
    all_hold("HaveAFuture", [](const Rank& r) {
      const auto future = from_first(r, own_number(r))->getFuture();
      future->wait();
      expect_number(future->value().toTensorVector().at(0), 0);
    }),
    all_hold("ReachTheSenderItselfInABatch", [](const Rank& r) {
      const Tensor received = r.tensor({-1, -1});
      batch(r, [&] {
        for (const int peer : {0, 1}) isend(r, own_number(r), peer);
        for (const int peer : {0, 1}) irecv(r, received[peer], peer);
      })->wait();
      EXPECT_EQ(values_of(received), Values({0, 1}));
    }),
    all_refuse("SendToItselfAlone", "send to self without a matching recv", [](const Rank& r) {
      batch(r, [&] { isend(r, own_number(r), r.index); });
    }),
    all_refuse("SendToAbsentRank", "invalid argument", [](const Rank& r) {
      batch(r, [&] { isend(r, own_number(r), 2); });
    }),
    all_hold("BatchMayHoldCollectives", [](const Rank& r) {
      Tensors first{own_number(r)};
      Tensors second{own_number(r)};
      batch(r, [&] {
        r.group->allreduce(first);
        r.group->broadcast(second, {.rootRank = 1});
      })->wait();
      expect_number(first[0] + second[0], 2);
    }),
  };
}
// clang-format on

}  // namespace rankcheck::test
