#include "harness/rank/hardware/recorder.h"

namespace rankcheck::validate {

Recorder::Recorder(RankFiles files, Seconds pulse)
    : writer_(std::move(files)), pulse_([this, pulse](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          std::this_thread::sleep_for(pulse);
          flush();
        }
      }) {}

void Recorder::begin(Activity activity) {
  const std::scoped_lock lock(mutex_);
  unwritten_ = std::move(activity);
}

void Recorder::flush() {
  const std::scoped_lock lock(mutex_);
  if (const auto activity = std::exchange(unwritten_, std::nullopt)) record("activity", *activity);
}

}  // namespace rankcheck::validate
