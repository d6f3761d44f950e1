// What a rank does in each stage of `validate`. It measures; commands/validate judges.
#pragma once

#include "harness/backends/backend.h"
#include "harness/rank/hardware/recorder.h"

namespace rankcheck::validate {

/// A rank with its device open.
class Bench {
 public:
  Bench(const Order& order, const Seat& seat, c10::Device device, Recorder& recorder,
        c10::intrusive_ptr<c10d::Store> store)
      : order(order), seat(seat), device(device), recorder(recorder), store_(std::move(store)) {}

  /// Waits for all ranks. It goes through the store, so it works whatever the devices and the
  /// links between them do. All get the `vote` of the last to arrive.
  bool meet(bool vote = true);

  /// Calls `sweep` as often as the order says, and equally often on every rank.
  void repeat(const std::function<void()>& sweep);

  const Order& order;
  const Seat& seat;
  c10::Device device;
  Recorder& recorder;

 private:
  c10::intrusive_ptr<c10d::Store> store_;
  std::int64_t meetings_ = 0;
  Clock::time_point start_ = Clock::now();
};

/// Throws unless the device runs a trivial kernel, and gets it right.
void try_device(c10::Device device);

/// Needs no other rank. It leaves the device in `opened`, if the rank can have one.
void take_inventory(Backend backend, const Seat& seat, Recorder& recorder,
                    std::optional<c10::Device>& opened);

void measure_collectives(Bench& bench, c10d::ProcessGroup& group);
void measure_links(Bench& bench, c10d::ProcessGroup& group);
void measure_arithmetic(Bench& bench);

}  // namespace rankcheck::validate
