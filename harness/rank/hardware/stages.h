// What a rank does in each stage of `validate`. It measures; commands/validate judges.
#pragma once

#include "harness/backends/backend.h"
#include "harness/rank/hardware/recorder.h"

namespace rankcheck::validate {

/// A rank with its device open.
class StageContext {
 public:
  StageContext(const StageSpec& spec, const Seat& seat, c10::Device device, Recorder& recorder,
               c10::intrusive_ptr<c10d::Store> store)
      : spec(spec), seat(seat), device(device), recorder(recorder), store_(std::move(store)) {}

  /// Waits for all ranks. It goes through the store, so it works whatever the devices and the
  /// links between them do. All get the `vote` of the last to arrive.
  bool barrier(bool vote = true);

  /// Calls `sweep` as often as the spec says, and equally often on every rank.
  void repeat(const std::function<void()>& sweep);

  const StageSpec& spec;
  const Seat& seat;
  c10::Device device;
  Recorder& recorder;

 private:
  c10::intrusive_ptr<c10d::Store> store_;
  std::int64_t barriers_ = 0;
  Clock::time_point start_ = Clock::now();
};

/// Throws unless the device runs a trivial kernel, and gets it right.
void try_device(c10::Device device);

/// Needs no other rank. It leaves the device in `opened`, if the rank can have one.
void take_inventory(Backend backend, const Seat& seat, Recorder& recorder,
                    std::optional<c10::Device>& opened);

void measure_collectives(StageContext& context, c10d::ProcessGroup& group);
void measure_links(StageContext& context, c10d::ProcessGroup& group);
void measure_arithmetic(StageContext& context);

}  // namespace rankcheck::validate
